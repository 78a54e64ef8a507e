"""What a calibration adds to each run of a program, beside a bare `subprocess.run`."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import retrodict as rd
from benchmarks.measuring import cpu_seconds
from benchmarks.records import Records, figure, markdown

ECHO = shutil.which("echo")
JSON = '{"y": {x}, "seed": {seed}}'
DAYS = range(30)
TABLE = "\n".join(["day,cases", *(f"{day},{{x}}" for day in DAYS)])


def bare(calls: int) -> None:
    for seed, x in enumerate(np.random.default_rng(0).random(calls).tolist()):
        text = JSON.replace("{x}", repr(x)).replace("{seed}", str(seed))
        json.loads(subprocess.run([ECHO, text], capture_output=True, check=True).stdout)


def calibrated(command: rd.Command, observed: object, timeout: float | None, calls: int) -> None:
    """The whole call: fingerprints, folders, the journal on disk, workers and the verdict."""
    problem = rd.Problem({"x": rd.Uniform(0, 1)}, command, observed)
    with tempfile.TemporaryDirectory() as out:
        settings = {"workers": 1, "timeout": timeout, "progress": False}
        run = rd.calibrate(problem, rd.Rejection(), budget=calls, seed=1, out=out, **settings)
        assert (run.n_simulations, run.n_failed) == (calls, 0)


def cpu_milliseconds_each(work: Callable[[int], None], calls: int) -> float:
    before = cpu_seconds()
    work(calls)
    return 1e3 * (cpu_seconds() - before) / calls


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.command_cost", description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table.csv").write_text(TABLE)
        printing, numbers = rd.Command([ECHO, JSON]), {"y": 0.5, "seed": 1}
        templated = rd.Command(
            ["cat", "table.csv"], templates="table.csv", root=folder, index="day"
        )
        series = pd.DataFrame({"cases": 0.5}, index=DAYS)
        cases = {
            "bare `subprocess.run`": bare,
            "JSON on stdout": partial(calibrated, printing, numbers, None),
            "the same in a worker, with `timeout`": partial(calibrated, printing, numbers, 60),
            "a template in, a table of 30 rows out": partial(calibrated, templated, series, None),
        }
        for work in cases.values():
            work(30)  # imports
        rounds = [
            {name: cpu_milliseconds_each(work, chosen.calls) for name, work in cases.items()}
            for _ in range(chosen.rounds)
        ]

    records, lines, baseline = Records("command_cost"), [], next(iter(cases))
    for name in cases:
        cost = {
            "cpu_ms": statistics.median(one[name] for one in rounds),
            "extra_cpu_ms": statistics.median(one[name] - one[baseline] for one in rounds),
        }
        records.save(name, f"{chosen.calls} calls", cost)
        lines.append([name, *map(figure, cost.values())])
    print(markdown(["Case", "CPU ms each", "Extra CPU ms"], lines))


if __name__ == "__main__":
    main()
