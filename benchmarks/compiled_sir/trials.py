"""One tool's fits, timed by the wall clock. They run inside the tool's own environment."""

import dataclasses
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.compiled_sir import simulators
from benchmarks.measuring import cpu_seconds
from benchmarks.peers.tasks import TASKS, Fit

SIR, POPULATION = TASKS["sir"], 1_000
SEEDS = range(1, 6)
ENOUGH_SECONDS = 5

Fitting = Callable[[int, int, Path], Fit]


@contextmanager
def with_retrodict(compiled: bool, cores: int) -> Iterator[Fitting]:
    import retrodict as rd
    from benchmarks.peers.with_retrodict import as_problem

    assert compiled, "`python -m benchmarks.peers` times the other kinds"
    problem = as_problem(SIR, batched=False).replace(simulator=_compiled())

    def fit(population: int, seed: int, folder: Path) -> Fit:
        method = rd.SMC(population=population, epsilons=SIR.epsilons)
        settings = {"seed": seed, "out": folder, "workers": cores, "progress": False}
        run = rd.calibrate(problem, method, budget=1_000 * population, **settings)
        return Fit(0.0, run.n_simulations, run.posterior.particles.R0, run.posterior.weights)

    yield fit


@functools.cache
def _compiled() -> Any:
    import retrodict as rd

    return rd.compiled(simulators.for_retrodict)


@contextmanager
def with_pyabc(compiled: bool, cores: int) -> Iterator[Fitting]:
    from benchmarks.peers.with_pyabc import fit

    simulate = simulators.compiled_in_fork if compiled else simulators.plain_in_fork
    simulate(None, 2.0)  # compiled before the workers are forked
    task = dataclasses.replace(SIR, simulate=simulate)
    yield lambda population, seed, folder: fit(task, population, False, seed, folder, cores)


@contextmanager
def with_elfi(compiled: bool, cores: int, batch_size: int) -> Iterator[Fitting]:
    import elfi
    from elfi.clients import multiprocessing, native

    from benchmarks.peers.with_elfi import fit

    task = dataclasses.replace(SIR, simulate_batch=simulators.compiled_batch) if compiled else SIR
    task.simulate_batch(np.random.RandomState(0), np.array([2.0]))  # before the workers are forked
    client = multiprocessing.Client(num_processes=cores) if cores > 1 else native.Client()
    elfi.set_client(client)
    yield lambda population, seed, folder: fit(task, population, True, seed, folder, batch_size)
    if cores > 1:  # its CPU time is counted once it has ended
        client.pool.terminate()
        client.pool.join()


TOOLS = {"retrodict": with_retrodict, "pyabc": with_pyabc, "elfi": with_elfi}


def fits(package: str, **settings: Any) -> dict[str, float]:
    """Medians over seeds, after a small fit that pays for imports and compilation."""
    _timed(package, settings, 20, seed=0)
    repeats = []
    for seed in SEEDS:
        repeats.append(_timed(package, settings, POPULATION, seed))
        if sum(figures["wall_seconds"] for figures in repeats) > ENOUGH_SECONDS:
            break
    medians = {key: statistics.median(figures[key] for figures in repeats) for key in repeats[0]}
    return medians | {"seeds": len(repeats)}


def _timed(package: str, settings: dict[str, Any], population: int, seed: int) -> dict[str, float]:
    own, machine = cpu_seconds(), _machine_seconds()
    with tempfile.TemporaryDirectory() as folder, TOOLS[package](**settings) as fit:
        start = time.perf_counter()
        result = fit(population, seed, Path(folder))
        wall = time.perf_counter() - start
    own, machine = cpu_seconds() - own, _machine_seconds() - machine
    draws, weights = np.asarray(result.draws), np.asarray(result.weights) / np.sum(result.weights)
    ess = 1 / (weights @ weights)
    return {
        "wall_seconds": wall,
        "wall_seconds_per_1000_ess": 1_000 * wall / ess,
        "cpu_seconds_per_1000_ess": 1_000 * own / ess,
        # Unless the fit had priority over them, a wall time holds only where this is near zero.
        "cores_used_by_others": max(machine - own, 0) / wall,
        "simulations": result.simulations,
        "ess": ess,
        "mean": weights @ draws,
    }


def _machine_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system
