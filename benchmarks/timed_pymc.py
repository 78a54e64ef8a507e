"""PyMC's `sample_smc`, timed from its first stage to its last.

Every call compiles again, so the clock starts after the first population is drawn and stops
before the trace is built.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from benchmarks.measuring import cpu_seconds


def timed_smc(
    population: int, seed: int, backend: str | None, calls: Callable[[], int]
) -> tuple[Any, float, float]:
    """One chain on the current model: its trace, and the CPU seconds and simulations it took."""
    readings = []

    class TimedKernel(pm.smc.IMH):
        def setup_kernel(self):
            super().setup_kernel()
            readings.append((cpu_seconds(), calls()))

        def step(self):
            statistics = super().step()
            readings.append((cpu_seconds(), calls()))
            return statistics

    trace = pm.sample_smc(
        population,
        TimedKernel,
        chains=1,
        cores=1,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
        backend=backend,
    )
    seconds, simulations = np.subtract(readings[-1], readings[0])
    return trace, seconds, simulations
