"""retrodict: `rd.SMC` with its default kernel, in one process, with the store on disk."""

from pathlib import Path

import numpy as np

import retrodict as rd
from benchmarks.measuring import cpu_seconds
from benchmarks.peers.tasks import Fit, Task


def as_problem(task: Task, batched: bool) -> rd.Problem:
    simulate = task.simulate_batch if batched else task.simulate

    def simulator(params, rng):
        return simulate(rng, *params.values())

    return rd.Problem(
        prior={name: rd.Uniform(low, high) for name, (low, high) in task.bounds.items()},
        simulator=rd.batched(simulator) if batched else simulator,
        observed=np.array(task.observed, dtype=float),
        distance=rd.Euclidean(scale=np.array(task.scale, dtype=float)),
    )


def fit(task: Task, population: int, batched: bool, seed: int, folder: Path) -> Fit:
    start = cpu_seconds()
    run = rd.calibrate(
        as_problem(task, batched),
        rd.SMC(population=population, epsilons=task.epsilons),
        budget=1_000 * population,
        seed=seed,
        out=folder / "run",
        workers=1,
        progress=False,
    )
    draws, weights = run.posterior.particles.iloc[:, 0], run.posterior.weights
    return Fit(cpu_seconds() - start, run.n_simulations, draws, weights)


def simulations_kept(folder: Path) -> int:
    return len(rd.load(folder / "run").simulations)
