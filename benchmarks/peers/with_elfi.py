"""ELFI: its one-process client, batches the size of the population, and a pool on disk."""

from functools import partial
from pathlib import Path

import elfi
import numpy as np

from benchmarks.measuring import cpu_seconds
from benchmarks.peers.tasks import Fit, Task


def fit(
    task: Task,
    population: int,
    batched: bool,
    seed: int,
    folder: Path,
    batch_size: int | None = None,
) -> Fit:
    simulator = partial(_simulate, task.simulate_batch if batched else task.simulate)
    start = cpu_seconds()
    model = elfi.ElfiModel()
    priors = [
        elfi.Prior("uniform", low, high - low, model=model, name=name)
        for name, (low, high) in task.bounds.items()
    ]
    output = elfi.Simulator(
        # ELFI's own wrapper for plain functions is far quicker than batches of one.
        simulator if batched else elfi.tools.vectorize(simulator),
        *priors,
        observed=np.array([task.observed], dtype=float),
        name="output",
    )
    distance = elfi.Distance("seuclidean", output, V=np.square(task.scale), name="distance")
    pool = elfi.ArrayPool([*task.bounds, "output"], name="pool", prefix=str(folder))
    smc = elfi.SMC(distance, batch_size=batch_size or population, seed=seed, pool=pool)
    result = smc.sample(population, thresholds=list(task.epsilons), bar=False)
    pool.close()
    spent = cpu_seconds() - start

    return Fit(spent, result.n_sim, result.samples[next(iter(task.bounds))], result.weights)


def _simulate(simulate, *params, batch_size=1, random_state=None):
    return simulate(random_state, *params)


def simulations_kept(folder: Path) -> int:
    try:
        pool = elfi.ArrayPool.open("pool", prefix=str(folder))
    except FileNotFoundError:  # A pool can be opened only once it has been saved.
        return 0
    return len(pool) * pool.batch_size
