"""Predators and prey, one birth and death at a time: three rates from two short series.

The model and its true rates are those of Boys, Wilkinson and Kirkwood (2008), Bayesian inference
for a discretely observed stochastic kinetic model. The data are simulated from it.
"""

import numpy as np

import retrodict as rd

TRUTH = {"birth": 0.5, "predation": 0.0025, "death": 0.3}

ecosystem = rd.Reactions(
    {
        "prey -> 2 prey": "birth",
        "prey + predator -> 2 predator": "predation",
        "predator ->": "death",
    },
    initial={"prey": 71, "predator": 79},
    times=np.arange(1, 41),
    # Without predators the prey multiply for ever. The data took some thousands of events.
    max_events=100_000,
)


def cycles_of(species):
    return rd.summaries.combine(
        rd.summaries.quantiles([0.1, 0.5, 0.9], of=species, transform="log1p"),
        rd.summaries.autocorrelations(lags=3, of=species),
    )


problem = rd.Problem(
    prior={
        "birth": rd.LogUniform(0.1, 2),
        "predation": rd.LogUniform(0.0005, 0.01),
        "death": rd.LogUniform(0.1, 2),
    },
    simulator=ecosystem,
    observed=ecosystem(TRUTH, np.random.default_rng(1)),
    summary=rd.summaries.combine(prey=cycles_of("prey"), predator=cycles_of("predator")),
)

if __name__ == "__main__":
    run = rd.calibrate(problem, budget=10_000, seed=1)
    print(run)
    print("The truth:", TRUTH)
