"""The epidemic of `benchmarks.peers.tasks` for Numba, and as each tool needs to call it."""

import functools
import math
import os
from typing import Any

import numba
import numpy as np

from benchmarks.peers import tasks
from benchmarks.peers.tasks import DAYS, FIRST_CASES, PEOPLE, RECOVERY


@numba.njit
def epidemic(rng: Any, r0: float) -> tuple[int, int, int]:
    susceptible, infected, peak, peak_day = PEOPLE - FIRST_CASES, FIRST_CASES, -1, 0
    for day in range(DAYS):
        new = rng.binomial(susceptible, -math.expm1(-r0 * RECOVERY * infected / PEOPLE))
        susceptible -= new
        infected += new - rng.binomial(infected, RECOVERY)
        if new > peak:
            peak, peak_day = new, day
    return peak, peak_day, PEOPLE - FIRST_CASES - susceptible


@numba.njit
def _epidemics(rng: Any, r0: Any) -> Any:
    summaries = np.empty((len(r0), 3))
    for i in range(len(r0)):
        summaries[i, 0], summaries[i, 1], summaries[i, 2] = epidemic(rng, r0[i])
    return summaries


def for_retrodict(params: Any, rng: Any) -> Any:
    return epidemic(rng, params["R0"])


def compiled_batch(random_state: Any, r0: Any) -> Any:
    """For ELFI, whose RandomState Numba does not take. The loop is compiled for it too."""
    return _epidemics(np.random.default_rng(random_state.randint(2**62)), r0)


def plain_in_fork(shared_rng: Any, r0: float) -> Any:
    """For pyABC, whose forked workers would all repeat the generator that they inherit."""
    return tasks.epidemic(_generator_of(os.getpid()), r0)


def compiled_in_fork(shared_rng: Any, r0: float) -> Any:
    return np.array(epidemic(_generator_of(os.getpid()), r0), float)


@functools.cache
def _generator_of(process: int) -> np.random.Generator:
    return np.random.default_rng()
