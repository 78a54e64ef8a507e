"""A JSON account of a problem, by which a run knows it again and is read without it."""

import inspect
import textwrap
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from retrodict.errors import listing
from retrodict.problem import distributions, multivariate
from retrodict.problem.definition import Problem
from retrodict.problem.distances import BUILT_IN_DISTANCES, Distance, UserDistance
from retrodict.problem.distributions import Distribution, label
from retrodict.problem.layout import rebuild_layout
from retrodict.problem.prior import Derived, Fixed, Prior, Tied
from retrodict.problem.scipy_priors import SciPyDistribution, rebuild_scipy
from retrodict.problem.source import describe_code, digest_value
from retrodict.problem.surroundings import describe_surroundings, edited_names
from retrodict.problem.target import Target

_DISTRIBUTIONS: dict[str, type[Distribution]] = {
    name: cls
    for module in (distributions, multivariate)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, Distribution) and not inspect.isabstract(cls)
}


def describe_problem(problem: Problem) -> dict[str, Any]:
    target, entries = problem.target, problem.joint_prior.entries.values()
    derived = [entry.function for entry in entries if isinstance(entry, Derived)]
    distance = problem.distance.function if isinstance(problem.distance, UserDistance) else None
    return {
        "prior": describe_prior(problem.joint_prior),
        "constraint": describe_code(problem.constraint),
        "simulator": describe_code(problem.simulator),
        "summary": describe_code(problem.summary),
        "surroundings": describe_surroundings(problem.simulator, problem.summary),
        "constraint_surroundings": describe_surroundings(problem.constraint),
        "prior_surroundings": describe_surroundings(*derived),
        "distance_surroundings": describe_surroundings(distance),
        "reduce_surroundings": describe_surroundings(problem.reduce),
        "reduces_outputs": problem.reduces_outputs,
        "replicates": problem.replicates,
        "reduce": describe_code(problem.reduce),
        "distance": describe_distance(problem.distance, target),
        "layout": target.layout.describe(),
        "observed": target.values.tolist(),
    }


def describe_prior(prior: Prior) -> dict[str, Any]:
    return {name: _describe_entry(entry) for name, entry in prior.entries.items()}


def describe_distance(distance: Distance | None, target: Target) -> dict[str, Any] | None:
    if isinstance(distance, UserDistance):
        return {"type": "function", "function": describe_code(distance.function)}
    return {"type": type(distance).__name__, **distance.settings(target)} if distance else None


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, str]:
    """Each part in which two descriptions differ, and how, in words."""
    found = {
        part: f"the {part} has changed{_change(stored[part], current[part])}"
        for part in ("constraint", "simulator", "summary", "replicates", "reduce", "distance")
        if not is_same(stored[part], current[part])
    }
    before, after = stored["prior"], current["prior"]
    if list(before) != list(after):
        found["parameters"] = f"the prior has the parameters {list(after)}, but had {list(before)}"
    elif edited := [name for name in before if not is_same(before[name], after[name])]:
        change = _change(before[edited[0]], after[edited[0]])
        found["prior"] = f"the prior of {listing(edited)} has changed{change}"
    # Repeating a simulation tries out none of these.
    for part in ("prior", "constraint", "distance", "reduce"):
        sides = (side.get(f"{part}_surroundings", {}) for side in (stored, current))
        if part not in found and (edited := edited_names(*sides)):
            found[part] = f"the {part} uses {listing(edited)}, which has changed"

    old, new = rebuild_target(stored), rebuild_target(current)
    if not old.has_columns_of(new):
        found["layout"] = (
            f"the observed summaries are {listing(new.names)}, but were {listing(old.names)}"
        )
    # Summaries of the same data differ in their last digits from one machine to another.
    elif len(moved := np.flatnonzero(~np.isclose(old.values, new.values, rtol=1e-11, atol=0))):
        changes = (
            f"{old.names[i]} from {old.values[i]:.12g} to {new.values[i]:.12g}" for i in moved
        )
        found["observed"] = f"the observed data have changed ({listing(changes, 3)})"
    return found


def is_same(before: Any, after: Any) -> bool:
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() == after.keys() and all(is_same(before[k], after[k]) for k in before)
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(is_same, before, after))
    if isinstance(before, float) and isinstance(after, float):
        return bool(np.isclose(before, after, rtol=1e-11, atol=0, equal_nan=True))
    return bool(before == after)


def _change(before: Any, after: Any) -> str:
    if not isinstance(before, dict) or not isinstance(after, dict):
        return f" (from {_brief(before)} to {_brief(after)})"
    keys = [key for key in before | after if not is_same(before.get(key), after.get(key))]
    changes = (
        "its source text"
        if key == "source"
        else f"{key} from {_brief(before.get(key))} to {_brief(after.get(key))}"
        for key in keys
    )
    return f" ({listing(changes, 3)})"


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("name") or value.get("type") or value
    return textwrap.shorten(str(value), 60, placeholder=" …")


def rebuild_prior(description: Mapping[str, Any]) -> Prior | None:
    """The prior of a stored problem, or None if it needs the user's code."""
    entries = {name: rebuild_entry(name, e) for name, e in description["prior"].items()}
    if description["constraint"] or any(entry is None for entry in entries.values()):
        return None
    return Prior(entries)


def rebuild_target(description: Mapping[str, Any]) -> Target:
    return Target(rebuild_layout(description["layout"]), np.array(description["observed"], float))


def rebuild_distance(description: Mapping[str, Any]) -> Distance | None:
    """A stored distance, or None if it is the user's own function."""
    settings = dict(description)
    built_in = BUILT_IN_DISTANCES.get(settings.pop("type"))
    return built_in(**settings) if built_in else None


def _describe_entry(entry: Distribution | Derived | Tied | Fixed) -> dict[str, Any]:
    if isinstance(entry, Derived):
        return {"type": "Derived", "function": describe_code(entry.function)}
    if isinstance(entry, Tied):
        distribution = _describe_entry(entry.distribution)
        return {"type": "Tied", "other": entry.other, "distribution": distribution}
    if isinstance(entry, Fixed):
        if isinstance(entry.value, Real | str | np.generic):
            return {"type": "Fixed", "value": label(entry.value)}
        return {"type": "Fixed", "digest": digest_value(entry.value)}
    kind = "SciPy" if isinstance(entry, SciPyDistribution) else type(entry).__name__
    return {"type": kind, **entry.settings()}


def rebuild_entry(name: str, description: Mapping[str, Any]) -> Any:
    """One entry of a stored prior, or None if it needs the user's code."""
    settings = dict(description)
    kind = settings.pop("type")
    if kind == "Fixed":
        return settings.get("value", ())  # a fixed array or object appears in no table
    if kind == "Tied":
        distribution = rebuild_entry(name, settings["distribution"])
        return distribution and Tied(settings["other"], distribution)
    if kind == "SciPy":
        return rebuild_scipy(name, settings)
    return _DISTRIBUTIONS[kind](**settings) if kind in _DISTRIBUTIONS else None
