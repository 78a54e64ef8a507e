"""PyMC: one chain of `sample_smc`, on its quicker C backend, with compiling off the clock."""

from typing import Any

import numpy as np
import pymc as pm

from benchmarks.measuring import cpu_seconds
from benchmarks.samplers import tasks


def g_and_k(seed: int, population: int) -> dict[str, Any]:
    data, calls, readings = tasks.returns(), 0, []

    def simulator(rng, a, b, g, k, size=None):
        nonlocal calls
        calls += 1
        return tasks.g_and_k_octiles(rng, len(data), float(a), float(b), float(g), float(k))

    class TimedKernel(pm.smc.IMH):
        def setup_kernel(self):
            super().setup_kernel()
            readings.append((cpu_seconds(), calls))

        def step(self):
            statistics = super().step()
            readings.append((cpu_seconds(), calls))
            return statistics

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
        trace = pm.sample_smc(
            population,
            TimedKernel,
            chains=1,
            cores=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
            backend="c",
        )
    draws = np.column_stack([trace.posterior[name].to_numpy().ravel() for name in "ABgk"])
    return tasks.figures(*np.subtract(readings[-1], readings[0]), draws)
