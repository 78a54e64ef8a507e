"""The settings that a generation follows, and the choice of its tolerance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retrodict.methods.smc.kernels import Kernel
from retrodict.methods.smc.particles import Particles
from retrodict.problem.distances import Distance
from retrodict.stats.weights import normalise, weighted_quantile


@dataclass(frozen=True)
class Plan:
    distance: Distance
    population: int
    kernel: Kernel
    epsilons: Sequence[float] | None
    quantile: float | None
    min_epsilon: float
    grid: int | None
    look_ahead: int


def first_tolerance(plan: Plan) -> float:
    return max(plan.epsilons[0], plan.min_epsilon) if plan.epsilons else math.inf


def next_tolerance(plan: Plan, last: Particles, previous: float) -> float:
    if plan.epsilons:
        return max(next(e for e in plan.epsilons if e < previous), plan.min_epsilon)
    assert plan.quantile is not None
    distances, quantile = last["distance"], plan.quantile
    if plan.look_ahead:
        # Long batches overfill a generation and leave budget for fewer, so each goes further.
        quantile *= min(plan.population / len(distances), 1.0)
    epsilon = float(weighted_quantile(distances, normalise(last["log_weight"]), quantile))
    largest = min(distances.max(), previous) * (1 - 1e-12)
    if epsilon >= largest:
        # Counts tie. Step to the next distance seen or, with none, look for any smaller one.
        smaller = distances[distances < largest]
        epsilon = float(smaller.max() if len(smaller) else largest * (1 - 1e-9))
    return max(epsilon, plan.min_epsilon)


def tolerance_with_ess(ess: float, particles: Particles) -> float:
    """How far a bank takes the run without a simulation."""
    if not len(particles["z"]):
        return math.inf
    order = np.argsort(particles["distance"], kind="stable")
    weights = normalise(particles["log_weight"][order]) + 1e-150
    enough = np.flatnonzero(np.cumsum(weights) ** 2 >= ess * np.cumsum(weights**2))
    return float(particles["distance"][order[enough[0]]]) if len(enough) else math.inf
