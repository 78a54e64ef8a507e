"""How many processors this process may use, and how many threads each worker gets."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from retrodict.simulators.processes import BLAS_VARIABLES, THREAD_VARIABLES


def allocated_cpus() -> int:
    """The least of the machine's processors, the affinity mask, a cgroup's quota and Slurm's."""
    import loky

    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    count = int(loky.cpu_count())
    return min(count, int(granted)) if granted.isdigit() and int(granted) else count


def worker_environment(workers: int) -> dict[str, str]:
    share = max(1, allocated_cpus() // workers)
    environment = dict(os.environ) | dict.fromkeys(BLAS_VARIABLES, "1")
    for name in THREAD_VARIABLES:
        wished = environment.get(name, "")
        environment[name] = str(min(share, int(wished)) if wished.isdigit() else share)
    return environment


def slot_environment() -> dict[str, str]:
    """A cluster gives each slot one processor, unless its workers' environment says otherwise."""
    one_each = dict.fromkeys(THREAD_VARIABLES, "1")
    return one_each | dict(os.environ) | dict.fromkeys(BLAS_VARIABLES, "1")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Sums round differently on more threads, and a result must not depend on `workers`."""
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be there to be limited.

    with _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """Finding the loaded libraries takes milliseconds, and only an import adds one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
