"""Call a function in a fresh one-thread process of any interpreter, and read its cost.

This module is also that process's entry point, so it imports the standard library only.
"""

import json
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.environments import REPOSITORY


def one_thread() -> dict[str, str]:
    """This process's environment variables, with the numerical libraries held to one thread."""
    libraries = ("OMP", "OPENBLAS", "MKL", "NUMBA")
    return os.environ | {f"{library}_NUM_THREADS": "1" for library in libraries}


def cpu_seconds() -> float:
    """User and system time so far, of every thread and of every child that has ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def peak_megabytes() -> float:
    """The most resident memory that this process has held."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


@dataclass(frozen=True)
class Call:
    """A function at work in another process."""

    function: str
    process: subprocess.Popen[bytes]
    folder: Path

    def result(self) -> Any:
        """Wait for the function's value. If it fails, the error carries all that it printed."""
        if self.process.wait() != 0:
            raise RuntimeError(f"{self.function} failed:\n{(self.folder / 'log').read_text()}")
        return json.loads((self.folder / "result.json").read_text())


@contextmanager
def started(function: str, python: Path | str = sys.executable, **arguments: Any) -> Iterator[Call]:
    """Start `"module:name"` with JSON arguments; `kill -9` it and its children on leaving."""
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("wb") as log:
        process = subprocess.Popen(
            [python, "-m", "benchmarks.measuring", function, json.dumps(arguments), name],
            cwd=REPOSITORY,
            env=one_thread(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Call(function, process, Path(name))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def call(function: str, python: Path | str = sys.executable, **arguments: Any) -> Any:
    """The value of `"module:name"` called in a fresh process. Arguments and value are JSON."""
    with started(function, python, **arguments) as running:
        return running.result()


if __name__ == "__main__":
    function, arguments, folder = sys.argv[1:]
    value = pkgutil.resolve_name(function)(**json.loads(arguments))
    Path(folder, "result.json").write_text(json.dumps(value))
