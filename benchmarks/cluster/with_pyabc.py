"""pyABC's Dask sampler, with its default kernel and schedule."""

from pathlib import Path
from typing import Any

import numpy as np
import pyabc

from benchmarks.cluster.sleepers import BOUND, NAMES, OBSERVED, POPULATION, simulate, timed


def busy(budget: int) -> dict[str, float]:
    def calibrate(client: Any, sheet: Path, folder: Path) -> None:
        def model(params: Any) -> dict[str, Any]:
            return {"s": simulate(params, np.random.default_rng(), sheet)}

        abc = pyabc.ABCSMC(
            model,
            pyabc.Distribution(**{name: pyabc.RV("uniform", -BOUND, 2 * BOUND) for name in NAMES}),
            pyabc.PNormDistance(p=2),
            population_size=POPULATION,
            sampler=pyabc.DaskDistributedSampler(client),
        )
        abc.new(f"sqlite:///{folder / 'history.db'}", {"s": OBSERVED})
        abc.run(max_total_nr_simulations=budget)

    # A worker imports pyABC with its first task, which takes seconds and is not held against it.
    return timed(calibrate, warm_up=_load)


def _load() -> None:
    """Receiving this function makes a worker import its module."""
