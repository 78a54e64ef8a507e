"""Measure the cases that are named, and print all that have been measured."""

import argparse
import math
from functools import partial
from typing import Any

from benchmarks.cluster.sleepers import THREADS, WORKERS
from benchmarks.environments import PYABC
from benchmarks.measuring import call
from benchmarks.records import Records, figure, markdown

BUDGET = 20_000
MEAN_SECONDS = math.exp(0.5)


def ours(function: str, **arguments: Any) -> Any:
    return call(f"benchmarks.cluster.with_retrodict:{function}", **arguments)


busy = partial(ours, "busy", budget=BUDGET)
CASES = {
    "local": lambda: {str(n): ours("local_seconds", workers=n) for n in (1, 2)},
    "tasks": partial(ours, "task_cost"),
    "auto": partial(busy, method="Auto", look_ahead=True),
    "smc": partial(busy, method="SMC", look_ahead=True),
    "smc-in-step": partial(busy, method="SMC", look_ahead=False),
    "pyabc": lambda: call("benchmarks.cluster.with_pyabc:busy", PYABC.python(), budget=BUDGET),
}


def report(records: Records) -> None:
    if local := records.get("local", "measured"):
        one, two = local["1"], local["2"]
        print(f"One worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times as fast.\n")
    rows = []
    for case in list(CASES)[1:]:
        if cell := records.get(case, "measured"):
            each = cell["main_cpu_seconds"] / cell["simulations"]
            share = f"{cell['busy']:.1%}" if "busy" in cell else ""
            figures = cell["simulations"], cell["seconds"], 1000 * each, MEAN_SECONDS / each
            rows.append([case, share, *map(figure, figures)])
    header = [f"Busy, of {WORKERS * THREADS} slots", "Simulations", "Seconds", "Main CPU ms each"]
    print(markdown(["Case", *header, "Slots that it could feed"], rows))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--case", nargs="*", choices=list(CASES), default=list(CASES))
    for case in parser.parse_args().case:
        figures = CASES[case]()
        Records("cluster").save(case, "measured", figures)  # read anew: cases may run side by side
    report(Records("cluster"))


if __name__ == "__main__":
    main()
