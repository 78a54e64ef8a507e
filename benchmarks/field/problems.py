"""The ten problems, their data and exact posteriors, and faults to plant in the data."""

import runpy
from functools import cache
from types import SimpleNamespace

import numpy as np

import retrodict as rd
from benchmarks.sbibm import tasks

DATA = tasks.DATA.parent / "field"


@cache
def source():
    return SimpleNamespace(**runpy.run_path(str(DATA / "problems.py")))


def problem(name, observed):
    """The method is given only the prior, the simulator and the data."""
    own = source().PROBLEMS[name]
    prior = {parameter: rd.Uniform(*bounds) for parameter, bounds in own.bounds.items()}
    simulate = rd.batched(
        lambda params, rng: own.simulate(np.column_stack([*params.values()]), rng)
    )
    return rd.Problem(prior, simulate, observed)


def from_prior(name, rng):
    """Parameters drawn from the prior, and data simulated with them."""
    own = source().PROBLEMS[name]
    truth = rng.uniform(*np.array(list(own.bounds.values())).T)
    observed = own.simulate(truth[None], rng)[0]
    if name == "seir":
        observed[rng.random(len(observed)) < 0.1] = np.nan
    return truth, observed


def raised_point(y):
    y[len(y) // 3] += 10 * np.diff(y).std()
    return f"s[{len(y) // 3}] is"


def multiplied_count(y):
    day = np.nanargmax(y) - 10
    while np.isnan(y[day]):
        day -= 1
    y[day] *= 8
    return f"s[{day}] is"


def late_weekends(y):
    for saturday in range(5, len(y) - 2, 7):
        moved = np.floor(np.nan_to_num(y[saturday : saturday + 2]) / 2)
        y[saturday : saturday + 2] -= moved
        y[saturday + 2] += moved.sum()
    return "cycle of 7"


def five_strays(y):
    y[20:200:40] = -8
    return "is -8"


# Each changes the data in place, and returns the words that name the fault.
FAULTS = {
    "one point raised": ("line", raised_point),
    "one count times 8": ("seir", multiplied_count),
    "weekends reported on Monday": ("seir", late_weekends),
    "five values at −8": ("mixture", five_strays),
}
