"""PyMC: one chain of its tempered SMC on a `Simulator`, timed from the first stage to the last.

Every call of `sample_smc` compiles again, so the clock starts after the first population is
drawn and stops before the trace is built. PyMC has no hard tolerance: its Gaussian kernel gets
the spread of the task's last one.
"""

import math
from pathlib import Path

import numpy as np
import pymc as pm

from benchmarks.measuring import cpu_seconds
from benchmarks.peers.tasks import Fit, Task


def fit(
    task: Task, population: int, batched: bool, seed: int, folder: Path, backend: str | None = None
) -> Fit:
    assert not batched, "PyMC calls its simulator with one point at a time"
    calls = 0
    readings = []

    def simulator(rng, *params_and_size):
        nonlocal calls
        calls += 1
        return task.simulate(rng, *params_and_size[:-1])

    class TimedKernel(pm.smc.IMH):
        def setup_kernel(self):
            super().setup_kernel()
            readings.append((cpu_seconds(), calls))

        def step(self):
            statistics = super().step()
            readings.append((cpu_seconds(), calls))
            return statistics

    summaries = len(task.observed)
    with pm.Model():
        priors = [pm.Uniform(name, low, high) for name, (low, high) in task.bounds.items()]
        pm.Simulator(
            "output",
            simulator,
            *priors,
            signature=f"{','.join(['()'] * len(priors))}->({summaries})",
            epsilon=np.array(task.scale) * task.epsilons[-1] / math.sqrt(summaries + 2),
            observed=np.array(task.observed, dtype=float),
        )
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

    spent, simulations = np.subtract(readings[-1], readings[0])
    draws = trace.posterior[next(iter(task.bounds))].to_numpy().ravel()
    return Fit(spent, int(simulations), draws, np.ones(population))


def simulations_kept(folder: Path) -> int:
    """None: `sample_smc` has no store, and returns its draws at the end."""
    return 0
