"""What a bank saves, and what `rd.SMC(grid=...)` costs in accuracy, against exact posteriors.

The error of a run is the earth mover's distance from each exact marginal, in exact sds, averaged
over the parameters.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import retrodict as rd
from benchmarks.records import Records, figure, markdown

BANK, FRESH = 5_000, 1_000
# No bank; a default run on unrelated data; a table drawn from the prior.
KINDS = ("fresh", "banked", "prior-bank")
DAYS = np.arange(2, 22, 2)
MIXING = np.tril(np.ones((8, 8))) / 2

# For each parameter: values, and their exact posterior weights.
Marginals = list[tuple[np.ndarray, np.ndarray]]


class Model(NamedTuple):
    prior: dict[str, Any]
    simulator: Any
    exact: Callable[[np.ndarray], Marginals]


def logistic(rate: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    rate, capacity = rate[..., None], capacity[..., None]
    return capacity / (1 + (capacity / 3 - 1) * np.exp(-rate * DAYS))


def exact_growth(counts: np.ndarray) -> Marginals:
    middles = (np.arange(500) + 0.5) / 500
    rates, capacities = 0.1 + 0.7 * middles, 30 * 10**middles
    means = logistic(rates[:, None], capacities[None, :])
    log_likelihood = np.log(means) @ counts - means.sum(axis=2)
    density = np.exp(log_likelihood - log_likelihood.max())
    return [(rates, density.sum(axis=1)), (capacities, density.sum(axis=0))]


def exact_linear(observed: np.ndarray) -> Marginals:
    covariance = np.linalg.inv(np.eye(8) + MIXING.T @ MIXING / 0.2**2)
    means, z = covariance @ MIXING.T @ observed / 0.2**2, np.linspace(-5, 5, 1001)
    sds = np.sqrt(np.diag(covariance))
    return [(mean + sd * z, stats.norm.pdf(z)) for mean, sd in zip(means, sds, strict=True)]


MODELS = {
    "growth": Model(
        {"rate": rd.Uniform(0.1, 0.8), "capacity": rd.LogUniform(30, 300)},
        rd.batched(lambda p, rng: rng.poisson(logistic(p["rate"], p["capacity"]))),
        exact_growth,
    ),
    "linear": Model(
        {f"x{i}": rd.Normal(0, 1) for i in range(8)},
        rd.batched(lambda p, rng: rng.normal(np.column_stack(list(p.values())) @ MIXING.T, 0.2)),
        exact_linear,
    ),
}


def fit(problem: rd.Problem, method: Any = None, **settings: Any) -> rd.Run:
    return rd.calibrate(problem, method, out=False, workers=1, progress=False, **settings)


def error_of(run: rd.Run, exact: Marginals) -> float:
    errors = []
    for name, (values, weights) in zip(run.posterior.particles, exact, strict=True):
        sd = np.sqrt(np.cov(values, aweights=weights, ddof=0))
        particles = run.posterior.particles[name]
        errors.append(
            stats.wasserstein_distance(particles, values, run.posterior.weights, weights) / sd
        )
    return float(np.mean(errors))


def draw_case(model: Model, seed: int) -> tuple[np.ndarray, rd.Problem]:
    """True parameters from the prior, and the problem of data simulated there."""
    rng = np.random.default_rng(seed)
    truth = {name: law.from_normal(rng.normal(size=1)) for name, law in model.prior.items()}
    problem = rd.Problem(model.prior, model.simulator, model.simulator(truth, rng)[0])
    return np.concatenate(list(truth.values())), problem


def measure_bank(name: str, kind: str, data_sets: int, records: Records) -> None:
    model, bank = MODELS[name], None
    errors, covered = [], []
    for seed in range(data_sets):
        if kind != "fresh" and seed % 20 == 0:
            method = rd.Rejection() if kind == "prior-bank" else None
            bank = fit(draw_case(model, 10_000 + seed)[1], method, budget=BANK, seed=seed)
        truth, problem = draw_case(model, seed)
        run = fit(problem, budget=FRESH // 2 if bank else FRESH, seed=seed, bank=bank)
        low, high = run.posterior.quantile([0.05, 0.95]).to_numpy()
        errors.append(error_of(run, model.exact(problem.observed)))
        covered.append(float(np.mean((low <= truth) & (truth <= high))))
        records.save(name, kind, {"error": spread(errors), "coverage": spread(covered)})


def measure_grid(seeds: int, records: Records) -> None:
    """Against the exact posterior at the same tolerance, by rejection from a million."""
    model = MODELS["growth"]
    observed = np.round(logistic(np.array(0.4), np.array(100.0)))
    problem = rd.Problem(
        model.prior, model.simulator, observed, distance=rd.Euclidean(np.sqrt(observed))
    )
    reference = fit(problem, rd.Rejection(epsilon=4), budget=10**6, seed=0).posterior
    exact = [(reference.particles[name].to_numpy(), reference.weights) for name in model.prior]
    for grid in (None, 2, 3, 4, 5, 6):
        method = rd.SMC(500, epsilons=[20, 10, 6, 4], grid=grid)
        runs = [fit(problem, method, budget=10**5, seed=seed) for seed in range(seeds)]
        figures = {
            "simulations": spread([run.n_simulations for run in runs]),
            "ess": spread([run.posterior.ess for run in runs]),
            "error": spread([error_of(run, exact) for run in runs]),
        }
        records.save("grid", str(grid), figures)


def spread(values: list[float]) -> dict[str, float]:
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    return {"mean": float(np.mean(values)), "standard_error": float(error), "runs": len(values)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*MODELS, "grid"])
    parser.add_argument("--data-sets", type=int, default=80)
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    arguments, records = parser.parse_args(), Records("banks")
    for row in arguments.rows:
        if row == "grid":
            measure_grid(20, records)
        else:
            for kind in arguments.kinds:
                measure_bank(row, kind, arguments.data_sets, records)
        lines = [
            [column, *(f"{figure(f['mean'])} ± {f['standard_error']:.2g}" for f in cell.values())]
            for column, cell in records.cells[row].items()
        ]
        print(markdown([row, *next(iter(records.cells[row].values()))], lines), end="\n\n")


if __name__ == "__main__":
    main()
