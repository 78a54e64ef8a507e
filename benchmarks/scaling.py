"""Time and peak memory of one and ten million cheap compiled simulations, all kept on disk."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import retrodict as rd
from benchmarks.measuring import call, cpu_seconds, peak_megabytes
from benchmarks.records import Records, figure, markdown

BUDGETS = (1_000_000, 10_000_000)
METHODS = {
    "rejection": lambda budget: rd.Rejection(keep=1_000),
    "smc": lambda budget: rd.SMC(population=10_000),
    "auto": lambda budget: rd.Auto(),
}


def noisy_pair(params: Any, rng: Any) -> Any:
    return rng.normal(params["a"], 1.0), rng.normal(params["b"], 1.0)


def spend(method: str, budget: int) -> dict[str, float]:
    """In a process of its own, since a peak cannot be reset. Compiling is not timed."""
    prior = {"a": rd.Uniform(-5, 5), "b": rd.Uniform(-5, 5)}
    problem = rd.Problem(prior, rd.compiled(noisy_pair), [1.0, -1.0])
    rd.calibrate(problem, rd.Rejection(), budget=1_000, out=False, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        cpu, wall = cpu_seconds(), time.perf_counter()
        run = rd.calibrate(
            problem, METHODS[method](budget), budget=budget, seed=1, out=folder, progress=False
        )
        return {
            "simulations": run.n_simulations,
            "cpu_seconds": cpu_seconds() - cpu,
            "wall_seconds": time.perf_counter() - wall,
            "peak_megabytes": peak_megabytes(),
            "disk_megabytes": sum(path.stat().st_size for path in Path(folder).rglob("*")) / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    records, lines = Records("scaling"), []
    for method in parser.parse_args().methods:
        for budget in BUDGETS:
            cost = call("benchmarks.scaling:spend", method=method, budget=budget)
            records.save(method, str(budget), cost)
            lines.append([method, *map(figure, cost.values())])
    header = ["Method", "Simulations", "CPU seconds", "Wall seconds", "Peak MB", "MB on disk"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
