"""How many processors this process may use, and how many threads each worker gets."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from retrodict.simulators.processes import BLAS_VARIABLES, THREAD_VARIABLES

# What Slurm, SGE, PBS Pro, Torque and LSF grant a job, whether or not they bind it to processors.
_GRANT_VARIABLES = (
    *("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"),
    *("NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"),
)


def allocated_cpus() -> int:
    """The least of the machine's processors, the affinity mask, a cgroup's quota and a queue's."""
    import loky

    grants = [*(os.environ.get(name, "") for name in _GRANT_VARIABLES), *_grants_on_this_host()]
    counts = [int(grant) for grant in grants if grant.strip().isdecimal()]
    return min([int(loky.cpu_count()), *filter(None, counts)])


def _grants_on_this_host() -> list[str]:
    """SGE's and LSF's totals count all the hosts of a job, so they list each with its share."""
    words = os.environ.get("LSB_MCPU_HOSTS", "").split()
    shares = list(zip(words[::2], words[1::2], strict=False))
    if hostfile := os.environ.get("PE_HOSTFILE"):
        with suppress(OSError):
            rows = map(str.split, Path(hostfile).read_text().splitlines())
            shares += [(row[0], row[1]) for row in rows if len(row) > 1]
    here = os.uname().nodename.partition(".")[0]
    own = [int(n) for host, n in shares if host.partition(".")[0] == here and n.isdecimal()]
    return [str(sum(own))] if own else []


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
