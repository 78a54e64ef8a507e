"""The work that every tool gets: a simulator that sleeps and keeps its own time sheet."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

WORKERS, THREADS = 8, 8
POPULATION = 1_000
NAMES, BOUND, OBSERVED = ("a", "b"), 10.0, np.array([1.0, -2.0])
# Dask's watch on itself would take much of a small machine that plays the whole cluster.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "2s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


def simulate(params: Any, rng: np.random.Generator, sheet: Path) -> np.ndarray:
    seconds = rng.lognormal(0, 1)
    with sheet.open("a") as file:
        file.write(f"{time.time()} {seconds}\n")
    time.sleep(seconds)
    return rng.normal([params[name] for name in NAMES], 0.1)


@contextmanager
def loopback_cluster(workers: int, threads: int) -> Iterator[Any]:
    """A client whose scheduler is in this process."""
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set(_QUIET),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def timed(
    calibrate: Callable[[Any, Path, Path], None], warm_up: Callable[[], None] | None = None
) -> dict[str, float]:
    """The share of the whole call, start-up and analysis included, that the slots spent asleep.

    Simulations that a tool starts and then throws away count in its favour.
    """
    with loopback_cluster(WORKERS, THREADS) as client, TemporaryDirectory() as name:
        if warm_up is not None:
            client.run(warm_up)
        sheet = Path(name, "sheet")
        began, cpu_before = time.time(), time.process_time()
        calibrate(client, sheet, Path(name))
        ended, cpu = time.time(), time.process_time() - cpu_before
        starts, seconds = np.loadtxt(sheet).T
    asleep = np.minimum(seconds, ended - starts).sum()
    return {
        "busy": asleep / (WORKERS * THREADS * (ended - began)),
        "simulations": len(starts),
        "seconds": ended - began,
        "main_cpu_seconds": cpu,
    }
