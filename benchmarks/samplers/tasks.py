"""The two problems, in NumPy alone, so that every tool runs the same code."""

import csv
import pkgutil
from typing import Any

import numpy as np

from benchmarks.environments import REPOSITORY

OCTILES = np.arange(1, 8) / 8
RICKER_BOUNDS = {"r": (2.0, 5.0), "sigma": (0.05, 1.0), "K": (10.0, 100.0)}
RICKER_TRUTH = (3.8, 0.3, 38.0)
RICKER_SIMULATIONS_EACH = 80


def returns() -> Any:
    with (REPOSITORY.parent / "shared" / "data" / "sp500.csv").open() as file:
        return 100 * np.array([float(row["change"]) for row in csv.DictReader(file)])


def octiles(sample: Any) -> Any:
    return np.interp(OCTILES * (len(sample) - 1), np.arange(len(sample)), np.sort(sample))


def octile_sds(data: Any) -> Any:
    rng = np.random.default_rng(0)
    return np.std([octiles(rng.choice(data, len(data))) for _ in range(1000)], axis=0)


def g_and_k_octiles(rng: Any, days: int, a: float, b: float, g: float, k: float) -> Any:
    z = rng.standard_normal(days)
    return octiles(a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z * z) ** k * z)


def ricker_summaries(rng: Any, r: Any, sigma: Any, capacity: Any) -> Any:
    """The chaotic Ricker map's mean, log sd, skewness and 8 autocorrelations of log(count + 1)."""
    growth = r + sigma * rng.standard_normal((174, len(r)))
    crowding, size, sizes = r / capacity, capacity, np.empty_like(growth)
    for year, shock in enumerate(growth):
        sizes[year] = size = np.minimum(
            np.maximum(size * np.exp(shock - crowding * size), 1e-6), 1e9
        )
    y = np.log1p(rng.poisson(sizes[60:]))
    mean, sd = y.mean(axis=0), y.std(axis=0) + 1e-9
    x = (y - mean) / sd
    lagged = [np.einsum("tn,tn->n", x[:-lag], x[lag:]) / len(x) for lag in range(1, 9)]
    return np.column_stack([mean, np.log(sd), (x * x * x).mean(axis=0), *lagged])


def ricker_observed() -> Any:
    # RandomState's stream is the same in every version of NumPy.
    return ricker_summaries(np.random.RandomState(1), *np.array(RICKER_TRUTH)[:, None])[0]


def repeated(fit: str, repeats: int, **settings: Any) -> list[dict[str, Any]]:
    return [pkgutil.resolve_name(fit)(seed, **settings) for seed in range(1, repeats + 1)]


def figures(seconds: float, simulations: int, draws: Any, weights: Any = None) -> dict[str, Any]:
    return {
        "cpu_seconds": round(seconds, 3),
        "simulations": int(simulations),
        "mean": np.average(draws, axis=0, weights=weights).tolist(),
        "covariance": np.cov(np.transpose(draws), aweights=weights).tolist(),
    }
