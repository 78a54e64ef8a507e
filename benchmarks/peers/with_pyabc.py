"""pyABC: its single-core sampler, default kernel and SQLite history."""

import logging
import math
from pathlib import Path

import numpy as np
import pyabc

from benchmarks.measuring import cpu_seconds
from benchmarks.peers.tasks import Fit, Task

logging.getLogger("ABC").setLevel(logging.WARNING)


def fit(task: Task, population: int, batched: bool, seed: int, folder: Path, cores: int = 1) -> Fit:
    assert not batched, "pyABC calls its model with one point at a time"
    np.random.seed(seed)  # noqa: NPY002 - pyABC proposes from the global generator
    rng = np.random.default_rng(seed)
    names, scale = list(task.bounds), np.array(task.scale)
    priors = {
        name: pyabc.RV("uniform", low, high - low) for name, (low, high) in task.bounds.items()
    }

    start = cpu_seconds()
    abc = pyabc.ABCSMC(
        lambda params: {"s": task.simulate(rng, *[params[name] for name in names])},
        pyabc.Distribution(**priors),
        lambda simulated, observed: math.hypot(*(simulated["s"] - observed["s"]) / scale),
        population_size=population,
        eps=pyabc.ListEpsilon(list(task.epsilons)),
        sampler=pyabc.MulticoreEvalParallelSampler(cores)
        if cores > 1
        else pyabc.SingleCoreSampler(),
    )
    abc.new(_database(folder), {"s": np.array(task.observed, dtype=float)})
    history = abc.run(max_nr_populations=len(task.epsilons))
    spent = cpu_seconds() - start

    particles, weights = history.get_distribution()
    return Fit(spent, history.total_nr_simulations, particles[names[0]], weights)


def simulations_kept(folder: Path) -> int:
    """All those of finished generations, although only the accepted ones are stored."""
    return pyabc.History(_database(folder)).total_nr_simulations


def _database(folder: Path) -> str:
    return f"sqlite:///{folder / 'history.db'}"
