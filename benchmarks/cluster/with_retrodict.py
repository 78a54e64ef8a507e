"""retrodict, with every run on disk."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import retrodict as rd
from benchmarks.cluster import sleepers

_TASKS = 3_000
_SIMULATIONS_OF_5_MS = 6_000


def _calibrate(simulator: Any, method: Any, budget: int, workers: Any, folder: Any) -> float:
    """The seconds that the whole call takes."""
    prior = {name: rd.Uniform(-sleepers.BOUND, sleepers.BOUND) for name in sleepers.NAMES}
    problem, calibrate = rd.Problem(prior, simulator, sleepers.OBSERVED), rd.calibrate
    began = time.perf_counter()
    out = Path(folder, "run")
    run = calibrate(problem, method, budget=budget, seed=1, out=out, workers=workers)
    assert (run.n_simulations, run.n_failed) == (budget, 0)
    return time.perf_counter() - began


def busy(budget: int, method: str, look_ahead: bool) -> dict[str, float]:
    kind = {"Auto": rd.Auto, "SMC": partial(rd.SMC, sleepers.POPULATION)}[method]

    def calibrate(client: Any, sheet: Path, folder: Path) -> None:
        simulator = partial(sleepers.simulate, sheet=sheet)
        _calibrate(simulator, kind(look_ahead=look_ahead), budget, client, folder)

    return sleepers.timed(calibrate)


def task_cost() -> dict[str, float]:
    """Simulations that take no time, one a task, as fast as they will go."""
    simulator = rd.batched(lambda params, rng: rng.normal(size=(1, 2)), block_size=1)
    method = rd.Rejection()
    with sleepers.loopback_cluster(workers=2, threads=4) as client, TemporaryDirectory() as folder:
        cpu_before = time.process_time()
        seconds = _calibrate(simulator, method, _TASKS, client, folder)
        cpu = time.process_time() - cpu_before
    return {"main_cpu_seconds": cpu, "seconds": seconds, "simulations": _TASKS}


def local_seconds(workers: int) -> float:
    def compute_for_5_ms(params: Any, rng: np.random.Generator) -> np.ndarray:
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return rng.normal(list(params.values()), 0.1)

    with TemporaryDirectory() as folder:
        return _calibrate(compute_for_5_ms, rd.SMC(), _SIMULATIONS_OF_5_MS, workers, folder)
