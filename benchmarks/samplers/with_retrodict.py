"""retrodict: in one process, from the prior, with the store on disk and the verdict included."""

import tempfile
from pathlib import Path
from typing import Any

import retrodict as rd
from benchmarks.measuring import cpu_seconds
from benchmarks.samplers import tasks


def g_and_k(seed: int, population: int) -> dict[str, Any]:
    data = tasks.returns()
    problem = rd.Problem(
        {"A": rd.Normal(0, 1), "B": rd.HalfNormal(2), "g": rd.Normal(0, 1), "k": rd.HalfNormal(1)},
        lambda params, rng: tasks.g_and_k_octiles(rng, len(data), *params.values()),
        tasks.octiles(data),
    )
    return _fit(problem, rd.TemperedSMC(tasks.octile_sds(data), population), 10**6, seed)


def ricker(seed: int, budget: int) -> dict[str, Any]:
    problem = rd.Problem(
        {name: rd.Uniform(*bounds) for name, bounds in tasks.RICKER_BOUNDS.items()},
        rd.batched(lambda params, rng: tasks.ricker_summaries(rng, *params.values())),
        tasks.ricker_observed(),
    )
    return _fit(problem, rd.SyntheticLikelihood(tasks.RICKER_SIMULATIONS_EACH), budget, seed)


def _fit(problem: rd.Problem, method: Any, budget: int, seed: int) -> dict[str, Any]:
    settings = {"seed": seed, "workers": 1, "progress": False}
    # A small fit pays for the lazy imports, which the peers have made before their clocks start.
    toy = rd.Problem({"a": rd.Normal(0, 1)}, lambda params, rng: rng.normal(params["a"]), 0.0)
    rd.calibrate(toy, rd.TemperedSMC(0.5), budget=1000, out=False, **settings)
    with tempfile.TemporaryDirectory() as folder:
        start = cpu_seconds()
        run = rd.calibrate(problem, method, budget=budget, out=Path(folder, "run"), **settings)
        spent = cpu_seconds() - start
    posterior = run.posterior
    result = tasks.figures(spent, run.n_simulations, posterior.particles, posterior.weights)
    return result | {"warnings": [finding.code for finding in run.verdict.warnings]}
