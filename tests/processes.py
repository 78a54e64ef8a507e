"""Real child processes for the tests that kill, signal and restart."""

import logging
import os
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

_PREAMBLE = "import os, signal, sys, time\nimport numpy as np\nimport retrodict as rd\n"


@contextmanager
def running(source, *arguments, preamble=_PREAMBLE):
    """A script, with no main guard, that can import the tests' own modules."""
    script = Path(f"script{len(list(Path().glob('script*.py')))}.py")
    script.write_text(preamble + textwrap.dedent(source))
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, script, *map(str, arguments)]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(source, *arguments, preamble=_PREAMBLE):
    with running(source, *arguments, preamble=preamble) as process:
        return process.wait(120)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)


def lines_of(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def loopback_cluster(workers, threads):
    """A client of real worker processes, which are restarted when they die."""
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "distributed.scheduler.allowed-failures": 1,
        # Otherwise a worker that is slow to restart is given up for good.
        "distributed.deploy.lost-worker-timeout": "1h",
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "500ms",
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        with mock.patch.dict(os.environ):  # Dask sets its workers' variables in this process
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        yield stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def as_argument(workers):
    """For a script's command line, from which `workers_from` makes the same again."""
    return workers if isinstance(workers, int) else workers.scheduler.address


def workers_from(argument):
    if argument.isdecimal():
        return int(argument)
    from distributed import Client

    return Client(argument)


def slots_of(workers):
    return workers if isinstance(workers, int) else sum(workers.nthreads().values())


def worker_processes():
    """Those that this process has started to simulate in, directly or through Dask."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if "retrodict.engine" in " ".join(child.cmdline()) else []
    return found
