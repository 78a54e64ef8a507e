"""The trials, each the same for every tool. They run inside the tool's own environment."""

import dataclasses
import importlib
import statistics
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.peers.tasks import TASKS, Fit

SEEDS = range(1, 10)
ENOUGH_CPU_SECONDS = 8


def fits(
    package: str, options: dict[str, Any], task: str, population: int, batched: bool
) -> dict[str, Any]:
    """Medians over seeds, after a small fit that pays for lazy imports and compilation."""

    def fit(population: int, seed: int) -> Fit:
        with tempfile.TemporaryDirectory() as folder:
            return _adapter(package).fit(
                TASKS[task], population, batched, seed, Path(folder), **options
            )

    fit(min(population, 100), seed=0)
    repeats = []
    for seed in SEEDS:
        repeats.append(_figures(fit(population, seed)))
        if sum(figures["cpu_seconds"] for figures in repeats) > ENOUGH_CPU_SECONDS:
            break
    medians = {key: round(statistics.median(one[key] for one in repeats), 4) for key in repeats[0]}
    version = importlib.import_module(package).__version__
    return medians | {"seeds": len(repeats), "version": version}


def slow_fit(package: str, options: dict[str, Any], folder: str, seconds_each: float) -> None:
    """A fit to be killed. The file `finished` grows by a byte for each finished simulation."""
    task = TASKS["overhead"]

    def simulate(rng: Any, *params: float) -> Any:
        time.sleep(seconds_each)
        output = task.simulate(rng, *params)
        with Path(folder, "finished").open("ab") as tally:
            tally.write(b".")
        return output

    slow = dataclasses.replace(task, simulate=simulate)
    _adapter(package).fit(slow, 1_000, False, 1, Path(folder), **options)


def simulations_kept(package: str, folder: str) -> int:
    return _adapter(package).simulations_kept(Path(folder))


def _adapter(package: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.peers.with_{package}")


def _figures(fit: Fit) -> dict[str, float]:
    draws, weights = np.asarray(fit.draws), np.asarray(fit.weights) / np.sum(fit.weights)
    mean = weights @ draws
    return {
        "cpu_seconds": fit.cpu_seconds,
        "simulations": fit.simulations,
        "microseconds_each": 1e6 * fit.cpu_seconds / fit.simulations,
        "simulations_per_ess": fit.simulations * (weights @ weights),
        "mean": mean,
        "sd": np.sqrt(weights @ (draws - mean) ** 2),
    }
