"""Real child processes for the tests that kill, signal and restart."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

_PREAMBLE = "import os, signal, sys, time\nimport numpy as np\nimport retrodict as rd\n"


@contextmanager
def running(source, *arguments):
    """A script, with no main guard, that can import the tests' own modules."""
    script = Path(f"script{len(list(Path().glob('script*.py')))}.py")
    script.write_text(_PREAMBLE + textwrap.dedent(source))
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, script, *map(str, arguments)]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(source, *arguments):
    with running(source, *arguments) as process:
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
