"""PyMC: one chain of its tempered SMC on a `Simulator`.

PyMC has no hard tolerance: its Gaussian kernel gets the spread of the task's last one.
"""

import math
from pathlib import Path

import numpy as np
import pymc as pm

from benchmarks.peers.tasks import Fit, Task
from benchmarks.timed_pymc import timed_smc


def fit(
    task: Task, population: int, batched: bool, seed: int, folder: Path, backend: str | None = None
) -> Fit:
    assert not batched, "PyMC calls its simulator with one point at a time"
    calls = 0

    def simulator(rng, *params_and_size):
        nonlocal calls
        calls += 1
        return task.simulate(rng, *params_and_size[:-1])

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
        trace, spent, simulations = timed_smc(population, seed, backend, lambda: calls)
    draws = trace.posterior[next(iter(task.bounds))].to_numpy().ravel()
    return Fit(spent, int(simulations), draws, np.ones(population))


def simulations_kept(folder: Path) -> int:
    """None: `sample_smc` has no store, and returns its draws at the end."""
    return 0
