"""Peak memory of a million-row rejection table on disk, and of cutting it again."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import retrodict as rd
from benchmarks.measuring import call, cpu_seconds, peak_megabytes
from benchmarks.records import Records, figure, markdown

PARAMETERS = 4
STEPS = {
    "load": "Load the library",
    "simulate": "Simulate and keep the nearest 1,000",
    "tolerance": "Open and cut at another tolerance",
    "subset": "Open and cut on two summaries",
}


def noisy_copies(params: Any, rng: np.random.Generator, summaries: int) -> Any:
    return rng.normal(np.column_stack(list(params.values()))[:, np.arange(summaries) % PARAMETERS])


def take_step(step: str, folder: str, rows: int, summaries: int) -> dict[str, float]:
    """One step, in a process of its own, since a peak cannot be reset."""
    calibrate, recut = rd.calibrate, rd.recut
    if step == "simulate":
        problem = rd.Problem(
            {f"theta{i}": rd.Normal(0, 3) for i in range(PARAMETERS)},
            rd.batched(lambda params, rng: noisy_copies(params, rng, summaries)),
            np.zeros(summaries),
        )
        method = rd.Rejection(keep=1_000)
        calibrate(problem, method, budget=rows, seed=1, out=folder, workers=1, progress=False)
    elif step == "tolerance":
        run = rd.load(folder)
        recut(run, epsilon=1.5 * run.epsilon, distance=rd.Adaptive())
    elif step == "subset":
        recut(rd.load(folder), summaries=["s[0]", "s[1]"])
    return {"peak_megabytes": peak_megabytes(), "cpu_seconds": cpu_seconds()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rejection_memory", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--summaries", type=int, nargs="+", default=[10, 100])
    chosen = parser.parse_args()

    records, lines = Records("rejection_memory"), []
    for summaries in chosen.summaries:
        table = f"{chosen.rows:,} rows, {summaries} summaries"
        with tempfile.TemporaryDirectory() as folder:
            for step, title in STEPS.items():
                cost = call(
                    "benchmarks.rejection_memory:take_step",
                    step=step,
                    folder=folder,
                    rows=chosen.rows,
                    summaries=summaries,
                )
                files = (path for path in Path(folder).rglob("*") if path.is_file())
                cost["disk_megabytes"] = sum(path.stat().st_size for path in files) / 1e6
                records.save(table, step, cost)
                lines.append([table, title, *map(figure, cost.values())])
    print(markdown(["Table", "Step", "Peak MB", "CPU seconds", "MB on disk"], lines))


if __name__ == "__main__":
    main()
