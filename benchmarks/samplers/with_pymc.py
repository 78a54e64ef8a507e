"""PyMC: one chain of `sample_smc`, on its quicker C backend, with compiling off the clock."""

from typing import Any

import numpy as np
import pymc as pm

from benchmarks.samplers import tasks
from benchmarks.timed_pymc import timed_smc


def g_and_k(seed: int, population: int) -> dict[str, Any]:
    data, calls = tasks.returns(), 0

    def simulator(rng, a, b, g, k, size=None):
        nonlocal calls
        calls += 1
        return tasks.g_and_k_octiles(rng, len(data), float(a), float(b), float(g), float(k))

    with pm.Model():
        priors = [
            pm.Normal("A", 0, 1),
            pm.HalfNormal("B", 2),
            pm.Normal("g", 0, 1),
            pm.HalfNormal("k", 1),
        ]
        pm.Simulator(
            "octiles",
            simulator,
            *priors,
            signature="(),(),(),()->(7)",
            epsilon=tasks.octile_sds(data),
            observed=tasks.octiles(data),
        )
        trace, spent, simulations = timed_smc(population, seed, "c", lambda: calls)
    draws = np.column_stack([trace.posterior[name].to_numpy().ravel() for name in "ABgk"])
    return tasks.figures(spent, simulations, draws)
