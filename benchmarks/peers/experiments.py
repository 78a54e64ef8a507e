"""The tools, and the experiments that put one of them through a trial."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import environments
from benchmarks.measuring import call, one_thread, started

TRIALS = "benchmarks.peers.trials"
KILL_AFTER = 3_000
SECONDS_PER_SLOW_SIMULATION = 0.005


@dataclass(frozen=True)
class Tool:
    title: str
    package: str
    sampler: str
    environment: environments.Environment | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def python(self) -> Path | str:
        return self.environment.python() if self.environment else sys.executable


TOOLS = {
    "retrodict": Tool("retrodict", "retrodict", "calibrate"),
    "pyabc": Tool("pyABC", "pyabc", "ABCSMC", environments.PYABC),
    "elfi": Tool("ELFI", "elfi", "SMC", environments.ELFI),
    "pymc": Tool("PyMC", "pymc", "sample_smc", environments.PYMC),
    # PyMC's default backend, Numba, is slow to call back into Python.
    "pymc-c": Tool("PyMC, C backend", "pymc", "sample_smc", environments.PYMC, {"backend": "c"}),
}


def fits(tool: Tool, **settings: Any) -> dict[str, Any]:
    return call(
        f"{TRIALS}:fits", tool.python(), package=tool.package, options=tool.options, **settings
    )


def killed_fit(tool: Tool) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        tally = Path(folder, "finished")
        tally.touch()
        with started(
            f"{TRIALS}:slow_fit",
            tool.python(),
            package=tool.package,
            options=tool.options,
            folder=folder,
            seconds_each=SECONDS_PER_SLOW_SIMULATION,
        ) as running:
            while tally.stat().st_size < KILL_AFTER:
                if running.process.poll() is not None:
                    running.result()
                    raise RuntimeError(f"{tool.title} finished before it could be killed")
                time.sleep(0.05)
        finished = tally.stat().st_size
        kept = call(
            f"{TRIALS}:simulations_kept", tool.python(), package=tool.package, folder=folder
        )
    return {"finished": finished, "lost": finished - kept}


def imports(tool: Tool) -> dict[str, float]:
    """Median CPU times, after one import that writes the bytecode.

    A lazy package puts its work off until a name is used, so that is timed too.
    """
    script = (
        f"from time import process_time as now; start = now(); import {tool.package} as package; "
        f"imported = now(); package.{tool.sampler}; print(imported - start, now() - start)"
    )
    command = [tool.python(), "-W", "ignore", "-c", script]
    variables = one_thread() | {"PYTHONDONTWRITEBYTECODE": ""}
    _, *repeats = (subprocess.check_output(command, env=variables).split() for _ in range(4))
    bare, ready = (statistics.median(map(float, times)) for times in zip(*repeats, strict=True))
    return {"cpu_seconds": bare, "cpu_seconds_until_ready": ready}


@dataclass(frozen=True)
class Experiment:
    measure: Callable[[Tool], dict[str, Any]]
    tools: tuple[str, ...]


def _fitting(task: str, population: int, batched: bool, tools: tuple[str, ...]) -> Experiment:
    return Experiment(partial(fits, task=task, population=population, batched=batched), tools)


BATCHING = ("retrodict", "elfi")
THRESHOLDING = ("retrodict", "pyabc", "elfi")
PACKAGES = ("retrodict", "pyabc", "elfi", "pymc")

EXPERIMENTS = {
    "plain-1000": _fitting("overhead", 1_000, False, tuple(TOOLS)),
    "batched-1000": _fitting("overhead", 1_000, True, BATCHING),
    "plain-10000": _fitting("overhead", 10_000, False, tuple(TOOLS)),
    "batched-10000": _fitting("overhead", 10_000, True, BATCHING),
    "sir-plain": _fitting("sir", 1_000, False, THRESHOLDING),
    "sir-batched": _fitting("sir", 1_000, True, BATCHING),
    "kill": Experiment(killed_fit, PACKAGES),
    "import": Experiment(imports, PACKAGES),
}
