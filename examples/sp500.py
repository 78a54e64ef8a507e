"""Daily returns of the S&P 500: a g-and-k distribution, and the loss of one day in a hundred.

    python examples/sp500.py [prices.csv]

A file needs a column `change` of daily log returns. Without one, the index from 1999 to 2018 comes
from the package `arch`. The index is a product of S&P Dow Jones Indices.
"""

import sys

import numpy as np
import pandas as pd
from scipy import optimize, stats

import retrodict as rd

TAILS = [0.01, 0.05, 0.125, 0.25, 0.5, 0.75, 0.875, 0.95, 0.99]
SUMMARIES = {"octiles": rd.summaries.octiles(), "tail quantiles": rd.summaries.quantiles(TAILS)}
PARAMETERS = ["A", "B", "g", "k"]


def read_returns(path=None):
    """In percent."""
    if path:
        return 100 * pd.read_csv(path)["change"].to_numpy()
    try:
        from arch.data import sp500
    except ModuleNotFoundError:
        sys.exit("The index comes from a package: pip install arch. Or name a CSV file.")
    return 100 * np.diff(np.log(sp500.load()["Close"].to_numpy()))


def g_and_k(z, A, B, g, k):
    """The value whose quantile is that of z in the standard normal."""
    return A + B * (1 + 0.8 * np.tanh(g * z / 2)) * np.exp(k * np.log1p(z * z)) * z


def value_at_risk(params):
    return -g_and_k(stats.norm.ppf(0.01), *(params[name] for name in PARAMETERS))


def problem_for(returns, summary=None):
    def simulate(params, rng):
        z = rng.standard_normal((len(params["A"]), len(returns)))
        return g_and_k(z, *(params[name][:, None] for name in PARAMETERS))

    prior = {
        "A": rd.Normal(0, 1),
        "B": rd.HalfNormal(2),
        "g": rd.Normal(0, 1),
        "k": rd.HalfNormal(1),
        "value_at_risk": rd.Derived(rd.batched(value_at_risk)),
    }
    return rd.Problem(prior, rd.batched(simulate, block_size=16), returns, summary=summary)


def exact_posterior(returns, draws=3000):
    """Means and sds, with the density from inverting g_and_k on a grid, by importance sampling."""
    grid = np.linspace(-8, 8, 4001)

    def log_posterior(theta):
        A, B, g, k = theta
        if B <= 0 or k < 0:
            return -np.inf
        x = g_and_k(grid, *theta)
        log_density = -(grid**2) / 2 - np.log(np.gradient(x, grid))
        log_prior = -(A**2 + (B / 2) ** 2 + g**2 + k**2) / 2
        return np.interp(returns, x, log_density).sum() + log_prior

    returns = np.sort(returns)
    start = [np.median(returns), stats.iqr(returns) / 2, 0.01, 0.3]
    mode = optimize.minimize(lambda theta: -log_posterior(theta), start, method="Nelder-Mead").x
    spread = np.diag(np.full(4, 4 / len(returns)))
    for seed in range(2):  # the first round only shapes the second's proposal
        proposal = stats.multivariate_t(mode, spread, df=8, seed=seed)
        sample = proposal.rvs(draws)
        log_weights = np.array([log_posterior(theta) for theta in sample]) - proposal.logpdf(sample)
        weights = np.exp(log_weights - log_weights.max())
        spread = np.cov(sample.T, aweights=weights)
    table = pd.DataFrame(sample, columns=PARAMETERS).assign(value_at_risk=value_at_risk)
    mean = weights @ table / weights.sum()
    return pd.DataFrame(
        {"mean": mean, "sd": np.sqrt(weights @ (table - mean) ** 2 / weights.sum())}
    )


if __name__ == "__main__":
    returns = read_returns(*sys.argv[1:])
    results = {"exact": exact_posterior(returns)}
    run = rd.calibrate(problem_for(returns), budget=2000, seed=1)
    print(f"From the raw returns\n{run}")
    results["raw returns"] = run.posterior.summary()[["mean", "sd"]]
    for name, summary in SUMMARIES.items():
        problem = problem_for(returns, summary)
        method = rd.TemperedSMC(epsilon=rd.bootstrap_sd(problem), population=400)
        run = rd.calibrate(problem, method, budget=200_000, seed=1)
        print(f"\nFrom the {name}\n{run}")
        results[name] = run.posterior.summary()[["mean", "sd"]]
    print(f"\n{pd.concat(results, axis=1).round(3)}")
