"""Simulations per effective sample of each SMC kernel, on problems of different shapes."""

import argparse
import sys
from typing import Any, NamedTuple

import numpy as np

import retrodict as rd
from benchmarks.peers.tasks import TASKS
from benchmarks.peers.with_retrodict import as_problem
from benchmarks.records import Records, figure, markdown

KERNELS = ("Mixture", "Gaussian", "Componentwise", "LocalBandwidth", "LocalCovariance")
SIR_TARGET = 78


class Case(NamedTuple):
    problem: rd.Problem
    epsilon: float


def two_moons(params: Any, rng: np.random.Generator) -> Any:
    """Two crescents (Greenberg, Nonnenmacher and Macke, 2019)."""
    a, b = params["a"], params["b"]
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(a)), rng.normal(0.1, 0.01, len(a))
    x = radius * np.cos(angle) + 0.25 - np.abs(a + b) / np.sqrt(2)
    return np.column_stack([x, radius * np.sin(angle) + (b - a) / np.sqrt(2)])


def banana(params: Any, rng: np.random.Generator) -> Any:
    """A thin ridge along a parabola."""
    return rng.normal(params["a"] - params["b"] ** 2, 0.05)


def spike_and_slab(params: Any, rng: np.random.Generator) -> Any:
    """A sharp peak on wide tails, which narrow kernels miss (Sisson, Fan and Tanaka, 2007)."""
    return rng.normal(params["a"], rng.choice([0.1, 1], len(params["a"])))


def running_totals(params: Any, rng: np.random.Generator) -> Any:
    """Noisy partial sums, so that neighbouring parameters are strongly correlated."""
    return rng.normal(np.cumsum(list(params.values()), axis=0).T, 0.2)


def _case(simulator: Any, names: str, reach: float, observed: Any, epsilon: float) -> Case:
    prior = {name: rd.Uniform(-reach, reach) for name in names}
    return Case(
        rd.Problem(prior, rd.batched(simulator), observed, distance=rd.Euclidean()), epsilon
    )


CASES = {
    "sir": Case(as_problem(TASKS["sir"], batched=True), 0.1),
    "two-moons": _case(two_moons, "ab", 1, np.zeros(2), 0.03),
    "banana": _case(banana, "ab", 3, 0.0, 0.05),
    "spike-and-slab": _case(spike_and_slab, "a", 10, 0.0, 0.1),
    "six-parameters": _case(running_totals, "abcdef", 3, np.linspace(1, 3, 6), 0.7),
}


def measure(case: Case, seeds: int, budget: int, **settings: Any) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = {"simulations": [], "simulations_per_ess": []}
    method = rd.SMC(min_epsilon=case.epsilon, **settings)
    for seed in range(1, seeds + 1):
        run = rd.calibrate(
            case.problem, method, budget=budget, seed=seed, out=False, workers=1, progress=False
        )
        if run.stop_reason != "min_epsilon":
            raise RuntimeError(f"{method} stopped short of its tolerance: {run.stop_reason}")
        figures["simulations"].append(run.n_simulations)
        figures["simulations_per_ess"].append(round(run.n_simulations / run.posterior.ess, 2))
    return figures


def variants() -> dict[str, dict[str, Any]]:
    changes = {name: {"kernel": getattr(rd.kernels, name)()} for name in KERNELS}
    changes |= {f"quantile={q}": {"quantile": q} for q in (0.1, 0.5)}
    common = {"population": 1_000, "budget": 2_000_000}
    # The default population follows the budget.
    return {name: common | one for name, one in changes.items()} | {"defaults": {"budget": 200_000}}


def report(records: Records) -> str:
    def table(title: str, key: str, unit: float) -> str:
        def cell(figures: Any) -> str:
            values = np.array(figures[key]) / unit
            return f"{figure(values.mean())} ({figure(values.max())})"

        rows = [
            [name, *(cell(found) if (found := records.get(name, case)) else "" for case in CASES)]
            for name in variants()
        ]
        return f"{title}: mean over seeds (worst seed)\n\n{markdown(['', *CASES], rows)}"

    parts = [
        table("Simulations per effective sample", "simulations_per_ess", 1),
        table("Thousands of simulations to reach the tolerance", "simulations", 1e3),
    ]
    if figures := records.get("defaults", "sir"):
        cost = np.mean(figures["simulations_per_ess"])
        outcome = "met" if cost <= SIR_TARGET else "missed"
        parts.append(f"SIR with the defaults: {figure(cost)}; at most {SIR_TARGET}: {outcome}")
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--row", nargs="+", choices=variants(), default=list(variants()))
    parser.add_argument("--seeds", type=int, default=3)
    chosen = parser.parse_args()

    records = Records("kernels")
    for row in chosen.row:
        for name in chosen.problem:
            print(f"Measuring {row}: {name}", file=sys.stderr)
            records.save(row, name, measure(CASES[name], chosen.seeds, **variants()[row]))
    print(report(records))


if __name__ == "__main__":
    main()
