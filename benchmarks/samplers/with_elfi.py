"""ELFI: its BSL with one batch for each point, and with the answer's help.

Its chain is given a start at the posterior's mean and a step scaled to the posterior's covariance,
so it pays for no search, no tuning and no burn-in. It stores nothing.
"""

from typing import Any

import elfi
import numpy as np

from benchmarks.measuring import cpu_seconds
from benchmarks.samplers import tasks


def ricker(seed: int, budget: int, start: list[float], covariance: Any) -> dict[str, Any]:
    def simulator(*params, batch_size=1, random_state=None):
        return tasks.ricker_summaries(random_state, *params)

    model, names, each = elfi.ElfiModel(), list(tasks.RICKER_BOUNDS), tasks.RICKER_SIMULATIONS_EACH
    priors = [
        elfi.Prior("uniform", low, high - low, model=model, name=name)
        for name, (low, high) in tasks.RICKER_BOUNDS.items()
    ]
    output = elfi.Simulator(simulator, *priors, observed=tasks.ricker_observed()[None])
    elfi.Summary(lambda summaries: summaries, output, name="summaries")
    # The best scale for a random walk on a noisy likelihood (Sherlock et al. 2015).
    step = 2.562**2 / len(names) * np.array(covariance)
    began = cpu_seconds()
    sampler = elfi.BSL(model, each, batch_size=each, seed=seed)
    result = sampler.sample(budget // each, step, params0=start, param_names=names, bar=False)
    draws = np.column_stack([result.samples[name] for name in names])
    return tasks.figures(cpu_seconds() - began, result.meta["n_sim"], draws)
