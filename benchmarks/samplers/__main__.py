"""Repeat each fit, and compare the CPU time that the tools need for one Monte Carlo error."""

import argparse
import sys
from typing import Any, NamedTuple

import numpy as np

from benchmarks import environments
from benchmarks.measuring import call
from benchmarks.records import Records, figure, machine, markdown


class Contest(NamedTuple):
    peer: environments.Environment
    ours: dict[str, int]
    theirs: dict[str, int]
    target: float


CONTESTS = {
    "g_and_k": Contest(environments.PYMC, {"population": 125}, {"population": 500}, 1.5),
    "ricker": Contest(environments.ELFI, {"budget": 150_000}, {"budget": 150_000}, 2),
}


def measure(task: str, tool: str, repeats: int, records: Records) -> None:
    contest, is_ours = CONTESTS[task], tool == "retrodict"
    settings: dict[str, Any] = dict(contest.ours if is_ours else contest.theirs)
    if tool == "elfi":
        ours = records.get(task, "retrodict")
        settings["start"] = _average(ours, "mean").tolist()
        settings["covariance"] = _average(ours, "covariance").tolist()
    print(f"Measuring {task}: {tool}", file=sys.stderr)
    fits = call(
        "benchmarks.samplers.tasks:repeated",
        sys.executable if is_ours else contest.peer.python(),
        fit=f"benchmarks.samplers.with_{tool}:{task}",
        repeats=repeats,
        **settings,
    )
    records.save(task, tool, fits)


def _average(fits: list[Any], key: str) -> Any:
    return np.mean([fit[key] for fit in fits], axis=0)


def error(fits: list[Any], variances: Any) -> float:
    """The sd of the posterior mean between fits, in posterior sds, pooled over the parameters."""
    return np.sqrt(np.mean(np.var([fit["mean"] for fit in fits], axis=0, ddof=1) / variances))


def speed_up(ours: list[Any], theirs: list[Any], variances: Any, cost: str) -> float:
    """Squared error falls in proportion to work, so their product is the work for a given error."""
    work = [_average(fits, cost) * error(fits, variances) ** 2 for fits in (ours, theirs)]
    return work[1] / work[0]


def report(task: str, records: Records) -> str:
    contest, rng = CONTESTS[task], np.random.default_rng(0)
    fits = {tool: records.get(task, tool) for tool in ("retrodict", contest.peer.name)}
    ours, theirs = fits.values()
    if min(len(ours or ()), len(theirs or ())) < 5:
        return f"{task}: too few fits to compare"
    variances = np.diag(_average(ours + theirs, "covariance"))
    rows = [
        [
            tool,
            str(len(own)),
            *(figure(_average(own, key)) for key in ("cpu_seconds", "simulations")),
            figure(error(own, variances)),
            " ".join(map(figure, _average(own, "mean"))),
            " ".join(map(figure, np.sqrt(np.diag(_average(own, "covariance"))))),
        ]
        for tool, own in fits.items()
    ]
    resampled = [
        speed_up(
            *(list(rng.choice(own, len(own))) for own in fits.values()), variances, "cpu_seconds"
        )
        for _ in range(2000)
    ]
    low, high = np.quantile(resampled, [0.05, 0.95])
    time, count = (speed_up(ours, theirs, variances, c) for c in ("cpu_seconds", "simulations"))
    header = [task, "Fits", "CPU seconds", "Simulations", "Error", "Means", "Sds"]
    return (
        f"{markdown(header, rows)}\n\nAt equal error: {time:.1f} times as fast (90% bootstrap "
        f"interval {low:.1f} to {high:.1f}); the peer needs {count:.1f} times the simulations. "
        f"At least {contest.target}: {'met' if time >= contest.target else 'missed'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("--task", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--ours", action="store_true", help="keep the peers' saved figures")
    parser.add_argument("--saved", action="store_true", help="print the saved figures only")
    chosen = parser.parse_args()

    records = Records("samplers")
    for task in [] if chosen.saved else chosen.task:
        peers = [] if chosen.ours else [CONTESTS[task].peer.name]
        for tool in ["retrodict", *peers]:
            measure(task, tool, chosen.repeats, records)
    print(machine(), *(report(task, records) for task in chosen.task), sep="\n\n")


if __name__ == "__main__":
    main()
