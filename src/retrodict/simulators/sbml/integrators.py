"""A model compiled for one set of parameters, and reset for each simulation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import roadrunner

from retrodict.arrays import Floats
from retrodict.errors import ProblemError
from retrodict.simulators.sbml.document import Document

_MOST_STEPS = 100_000


class _Loaded:
    """libroadrunner, which works out the initial state from the parameters."""

    def __init__(self, document: Document, quantities: Sequence[str]) -> None:
        self._inputs = [f"init({name})" for name in document.add_inputs(quantities)]
        try:
            self.runner = roadrunner.RoadRunner(document.text)
        except RuntimeError as error:
            raise ProblemError(f"libroadrunner cannot load the model: {error}") from None

    def reset(self, values: Sequence[float]) -> None:
        set_value = self.runner.model.setValue
        for name, value in zip(self._inputs, values, strict=True):
            set_value(name, value)
        self.runner.resetAll()


@dataclass(frozen=True)
class Settings:
    text: str
    outputs: tuple[str, ...]
    times: tuple[float, ...]
    tolerance: float
    max_events: int


class Ode:
    """CVODE, through libroadrunner."""

    def __init__(self, settings: Settings, quantities: Sequence[str]) -> None:
        self._loaded = _Loaded(Document(settings.text), quantities)
        self._loaded.runner.timeCourseSelections = list(settings.outputs)
        self._integrator = self._loaded.runner.integrator
        self._integrator.setValue("relative_tolerance", settings.tolerance)
        self._integrator.setValue("maximum_num_steps", _MOST_STEPS)
        self._absolute_tolerance = 1e-6 * settings.tolerance
        self._times = sorted({0.0, *settings.times})
        self._count = len(settings.times)

    def prepare(self, values: Sequence[float]) -> None:
        pass

    def __call__(self, values: Sequence[float], rng: np.random.Generator) -> Floats:
        runner = self._loaded.runner
        # It orders simultaneous events at random.
        runner.model.setRandomSeed(int(rng.random() * 2**31))
        self._loaded.reset(values)
        # Setting it scales it by the present amounts, which the parameters may have changed.
        self._integrator.setValue("absolute_tolerance", self._absolute_tolerance)
        # A failure is recorded with its message, and need not be printed thousands of times too.
        level = roadrunner.Logger.getLevel()
        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        try:
            return np.array(runner.simulate(times=self._times))[-self._count :].T
        finally:
            roadrunner.Logger.setLevel(level)


class Gillespie:
    """Our own direct method, from libroadrunner's initial state.

    That library's method fires a timed event only after the next reaction, runs a reaction
    backwards at a negative rate, and cannot be given a cap on events from Python.
    """

    def __init__(self, settings: Settings, quantities: Sequence[str]) -> None:
        from retrodict.simulators.gillespie import define
        from retrodict.simulators.sbml.network import translate

        document = Document(settings.text)
        self._translation = found = translate(document.model, settings.outputs)
        document.model.getListOfEvents().clear()
        self._loaded = _Loaded(document, quantities)
        self._loaded.runner.timeCourseSelections = [*found.state, *found.constants]
        self._jump_times = define("c", [f"return [{', '.join(found.jump_times)}]"])
        self._simulate = _simulator_of(found.network, settings.times, settings.max_events)
        self._shape = (len(settings.outputs), len(settings.times))

    def prepare(self, values: Sequence[float]) -> None:
        import numba

        start = self._start(values)
        counts = start[0][: self._translation.network.counts]
        for i in np.flatnonzero(~np.isclose(counts, np.abs(counts.round()), rtol=1e-12)):
            raise ProblemError(
                f"integrator='gillespie' counts molecules, but {self._translation.state[i]} "
                f"starts at the amount {counts[i]:.6g}. Give the model whole amounts, and initial "
                "amounts in the prior a distribution such as rd.Integer."
            )
        self._simulate.compile((numba.typeof(start), numba.types.npy_rng))

    def __call__(self, values: Sequence[float], rng: np.random.Generator) -> Floats:
        return np.asarray(self._simulate(self._start(values), rng)).reshape(self._shape)

    def _start(self, values: Sequence[float]) -> tuple[Any, ...]:
        self._loaded.reset(values)
        numbers = np.array(self._loaded.runner.getSelectedValues(), float)
        x, c = numbers[: len(self._translation.state)], numbers[len(self._translation.state) :]
        times = np.array(self._jump_times(c), float)
        order = np.argsort(times, kind="stable")
        return x, c, times[order], order


@functools.lru_cache(maxsize=16)
def _simulator_of(network: Any, times: tuple[float, ...], max_events: int) -> Any:
    """Threads, and models that differ only in their values, share the machine code."""
    from retrodict.simulators.gillespie import simulator_of
    from retrodict.simulators.inline_draws import inner

    return simulator_of(network, np.array(times), max_events, inner(lambda start: start))
