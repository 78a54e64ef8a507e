"""The nine tasks as retrodict problems, with their observations and reference posteriors."""

from functools import cache
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import expit

import retrodict as rd

DATA = Path(__file__).resolve().parents[3] / "shared" / "sbibm"


@cache
def table(name):
    return pd.read_csv(DATA / name).to_numpy(float)


def gaussian_linear(theta, rng):
    return rng.normal(theta, np.sqrt(0.1))


def gaussian_mixture(theta, rng):
    return rng.normal(theta, rng.choice([1, 0.1], (len(theta), 1)))


def two_moons(theta, rng):
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius = rng.normal(0.1, 0.01, len(theta))
    first = radius * np.cos(angle) + 0.25 - np.abs(theta.sum(axis=1)) / np.sqrt(2)
    second = radius * np.sin(angle) + (theta[:, 1] - theta[:, 0]) / np.sqrt(2)
    return np.column_stack([first, second])


def slcp(theta, rng):
    mean_u, mean_v, root_u, root_v, tilt = theta.T[:, :, None]
    sd_u = np.sqrt(root_u**4 + 1e-6)
    shared = np.tanh(tilt) * root_u**2 * root_v**2 / sd_u
    own = np.sqrt(root_v**4 + 1e-6 - shared**2)
    first, second = rng.standard_normal((2, len(theta), 4))
    points = [mean_u + sd_u * first, mean_v + shared * first + own * second]
    return np.stack(points, axis=2).reshape(-1, 8)


def slcp_distractors(theta, rng):
    centres = table("slcp_distractors/noise_loc.csv")
    factors = table("slcp_distractors/noise_scale_tril.csv.gz").reshape(20, 92, 92)
    order = table("slcp_distractors/permutation.csv")[:, 1].astype(int) - 1
    component = rng.integers(20, size=len(theta))
    noise = rng.standard_normal((len(theta), 92)) / np.sqrt(rng.chisquare(2, (len(theta), 1)) / 2)
    for k in range(20):
        noise[component == k] = centres[k] + noise[component == k] @ factors[k].T
    return np.hstack([slcp(theta, rng), noise])[:, order]


def bernoulli_glm(theta, rng):
    stimulus = table("bernoulli_glm/stimulus.csv")[:, 1]
    design = np.column_stack([np.ones(100), toeplitz(stimulus, np.zeros(9))])
    return (rng.random((len(theta), 100)) < expit(theta @ design.T)) @ design


def _glm_prior():
    roughness = np.diag(1 + np.sqrt(np.arange(9) / 9)) - 2 * np.eye(9, k=-1) + np.eye(9, k=-2)
    covariance = np.diag([2.0] + [0.0] * 9)
    covariance[1:, 1:] = np.linalg.inv(roughness.T @ roughness)
    return {"theta": rd.MultivariateNormal(np.zeros(10), covariance)}


@numba.njit(cache=True)
def _predator_prey(rates, x_start, y_start, step, steps_between):
    """X' = aX − bXY and Y' = dXY − cY at ten times, by Runge–Kutta on the logarithms."""
    logs = np.empty((len(rates), 2, 10))
    for row, (a, b, c, d) in enumerate(rates):
        x, y = np.log(x_start), np.log(y_start)
        logs[row, :, 0] = x, y
        for time in range(1, 10):
            for _ in range(steps_between):
                dx = dy = sum_x = sum_y = 0.0
                for reach, weight in ((0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1)):
                    prey, predators = np.exp(x + reach * step * dx), np.exp(y + reach * step * dy)
                    dx, dy = a - b * predators, d * prey - c
                    sum_x, sum_y = sum_x + weight * dx, sum_y + weight * dy
                x, y = x + step * sum_x / 6, y + step * sum_y / 6
            logs[row, :, time] = x, y
    return np.exp(logs)


def sir(theta, rng):
    beta, gamma = theta.T
    rates = np.column_stack([np.zeros_like(beta), beta, gamma, beta])
    infected = _predator_prey(rates, 1 - 1e-6, 1e-6, 0.25, 68)[:, 1]
    return rng.binomial(1000, infected.clip(0, 1))


def lotka_volterra(theta, rng):
    populations = _predator_prey(theta, 30.0, 1.0, 0.02, 105).reshape(-1, 20)
    return rng.lognormal(np.log(populations.clip(1e-10, 1e4)), 0.1)


def _named(*distributions):
    return {f"theta{i}": distribution for i, distribution in enumerate(distributions, 1)}


def _box(dimension, half_width):
    return _named(*[rd.Uniform(-half_width, half_width)] * dimension)


TASKS = {
    "bernoulli_glm": (_glm_prior(), bernoulli_glm),
    "gaussian_linear": (_named(*[rd.Normal(0, 0.1**0.5)] * 10), gaussian_linear),
    "gaussian_linear_uniform": (_box(10, 1), gaussian_linear),
    "gaussian_mixture": (_box(2, 10), gaussian_mixture),
    "lotka_volterra": (
        _named(*[rd.LogNormal(-0.125, 0.5), rd.LogNormal(-3, 0.5)] * 2),
        lotka_volterra,
    ),
    "sir": (_named(rd.LogNormal(np.log(0.4), 0.5), rd.LogNormal(np.log(0.125), 0.2)), sir),
    "slcp": (_box(5, 3), slcp),
    "slcp_distractors": (_box(5, 3), slcp_distractors),
    "two_moons": (_box(2, 1), two_moons),
}


def problem(task, observed=None):
    prior, simulate = TASKS[task]
    batched = rd.batched(lambda params, rng: simulate(np.column_stack([*params.values()]), rng))
    return rd.Problem(prior, batched, observed)


def observation(task, number):
    return table(f"{task}/obs{number}/observation.csv")[0]


def reference(task, number):
    return table(f"{task}/obs{number}/reference.csv.gz")


def from_prior(task, rng):
    """Parameters drawn from the prior, and data simulated with them."""
    prior = problem(task).joint_prior
    theta = np.column_stack([*prior.values(rng.standard_normal((1, prior.dimension))).values()])
    return theta[0], TASKS[task][1](theta, rng)[0]


def published(task):
    """Published mean scores over observations 1 to 3, by budget and algorithm."""
    scores = pd.read_csv(DATA / "published_c2st.csv")
    scores = scores[scores["task"] == task]
    if task == "gaussian_mixture":  # its first scores came from a faulty simulator
        scores = scores[scores["source"] == "gaussian_mixture_rerun"]
    return scores.set_index(["num_simulations", "algorithm"])["c2st_mean_obs1_3"].sort_index()
