"""`Model`: an SBML file as a simulator."""

import functools
import hashlib
import importlib.util
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from retrodict.arrays import Floats
from retrodict.errors import ProblemError, number_within, one_of, suggestion, whole_number
from retrodict.provenance.source import digest_value
from retrodict.simulators.preparing import Preparing
from retrodict.simulators.sbml.noise import noise_by_output
from retrodict.simulators.schedule import DEFAULT_MAX_EVENTS, TIME, checked_times, read_doses

if TYPE_CHECKING:
    from retrodict.simulators.sbml.integrators import Gillespie, Ode, Settings


class Model(Preparing):
    """Quantities of an SBML model at `times`, as a dict of arrays, with the times as "time".

    Each name in the prior is the id of a parameter or a compartment, or sets how a species starts.
    Here and in `species` and `doses`, "X" is the amount of a species and "[X]" its concentration.
    The local parameter `k` of the reaction `R` is "R_k".

    Args:
        path: the SBML file, which is read at once and travels to workers with the simulator.
        times: when the quantities are recorded. The simulation starts at 0.
        species: the quantities to record, or a dict from an output's name to its quantity. By
            default, the amounts of all species but those on the boundary.
        integrator: "ode", or "gillespie" for exact stochastic simulation of molecule counts.
        noise: the sd of normal measurement noise, as a number or a parameter's name; or an
            `rd.sbml.Noise` or its arguments as a dict; or a dict of those by output.
        doses: amounts to add at set times, such as {"Gut": {0: 100, 12: "second_dose"}}.
        ignore: names in the prior that are not for the model, such as those behind `rd.Derived`.
        tolerance: the relative tolerance of "ode".
        max_events: with "gillespie", a simulation in which more reactions fire has failed.
    """

    index_keys = frozenset({TIME})

    def __init__(
        self,
        path: str | os.PathLike[str],
        times: Any,
        species: Iterable[str] | Mapping[str, str] | None = None,
        *,
        integrator: Literal["ode", "gillespie"] = "ode",
        noise: Any = None,
        doses: Mapping[str, Mapping[Any, Any]] | None = None,
        ignore: Iterable[str] = (),
        tolerance: float = 1e-6,
        max_events: int = DEFAULT_MAX_EVENTS,
    ) -> None:
        if not all(map(importlib.util.find_spec, ("libsbml", "roadrunner"))):
            raise ProblemError("SBML models need: pip install libroadrunner python-libsbml.")
        from retrodict.simulators.sbml.document import Document
        from retrodict.simulators.sbml.integrators import Settings

        self.path, self.times = Path(path).absolute(), checked_times(times)
        self.integrator = one_of("integrator", integrator, ("ode", "gillespie"))
        document, schedule = Document.read(self.path), read_doses(doses)
        document.add_doses(schedule)
        if species is None:
            species = [s.getId() for s in document.model.species if not s.getBoundaryCondition()]
        self.species = (
            dict(species) if isinstance(species, Mapping) else {s: s for s in _names(species)}
        )
        if not self.species or TIME in self.species:
            raise ProblemError(f"species must name at least one quantity, and not {TIME!r}.")
        for quantity in self.species.values():
            document.element(quantity, "species")
        self.noise = noise_by_output(noise, self.species)

        self._quantities = frozenset(document.quantities)
        self._needed = {name for one in self.noise.values() for name in one.parameters}
        self._others = self._needed | set(_names(ignore))
        self._settings = Settings(
            document.text,
            tuple(self.species.values()),
            tuple(self.times.tolist()),
            number_within("tolerance", tolerance, 0, 1),
            whole_number("max_events", max_events),
        )
        # Of the file, not of its rewriting, which another version of libSBML may lay out otherwise.
        self._fingerprint = {
            "file": hashlib.sha256(self.path.read_bytes()).hexdigest()[:16],
            "integrator": integrator,
            "times": digest_value(self.times),
            "species": self.species,
            "noise": {name: vars(one) for name, one in self.noise.items()},
            "doses": digest_value(schedule),
            "tolerance": self._settings.tolerance,
            "max_events": self._settings.max_events,
        }
        if integrator == "gillespie":
            from retrodict.simulators.sbml.network import translate

            translate(document.model, self._settings.outputs)

    def __call__(self, params: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        integrate, values = self._integrator_for(params)
        series = integrate(values, rng)
        if not np.isfinite(series).all():
            raise ValueError("the model gave NaN or infinity")
        outputs = dict(zip(self.species, series, strict=True))
        for name, noise in self.noise.items():
            outputs[name] = noise.measure(outputs[name], params, rng)
        return {TIME: self.times.copy(), **outputs}

    def prepare(self, params: Mapping[str, Any]) -> None:
        integrate, values = self._integrator_for(params)
        integrate.prepare(values)

    def fingerprint(self) -> dict[str, Any]:
        return self._fingerprint

    def __repr__(self) -> str:
        return f"Model({self.path.name!r}, integrator={self.integrator!r})"

    def _integrator_for(self, params: Mapping[str, Any]) -> tuple["Ode | Gillespie", list[float]]:
        for name in self._needed - params.keys():
            hint = suggestion(name, params)
            raise ProblemError(f"noise uses {name!r}, which the prior lacks.{hint}")
        names = tuple(n for n in params if n in self._quantities or n not in self._others)
        integrate = _compiled(self.integrator, self._settings, names, threading.get_ident())
        try:
            return integrate, [float(params[name]) for name in names]
        except (TypeError, ValueError):
            raise ProblemError(f"Each of {', '.join(names)} must be a single number.") from None


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@functools.lru_cache(maxsize=64)
def _compiled(
    integrator: str, settings: "Settings", names: tuple[str, ...], thread: int
) -> "Ode | Gillespie":
    """One for each thread, since it holds the state of the simulation in hand."""
    from retrodict.simulators.sbml.integrators import Gillespie, Ode

    return (Ode if integrator == "ode" else Gillespie)(settings, names)
