"""The SBML Discrete Stochastic Model Test Suite (Evans, Gillespie and Wilkinson 2008)."""

import numpy as np
import pandas as pd

import retrodict as rd

TIMES = np.arange(51)
_BIRTH_DEATH = {"X -> 2 X": "birth", "X ->": "death"}
_IMMIGRATION = {"-> X": "arrival", "X ->": "death"}
_DIMERS = {"2 P -> P2": "binding", "P2 -> 2 P": "parting"}

# Each case's reactions, parameters and doses. Those of 00002, 00011 and 00022 test how SBML is
# read, and stand here as the rates that they come to. 00006 has a boundary species.
NETWORKS = {
    "00001": (_BIRTH_DEATH, {"birth": 0.1, "death": 0.11, "start": 100}, None),
    "00002": (_BIRTH_DEATH, {"birth": 0.1, "death": 0.11, "start": 100}, None),
    "00004": (_BIRTH_DEATH, {"birth": 0.1, "death": 0.11, "start": 10}, None),
    "00011": (_BIRTH_DEATH, {"birth": 0.05, "death": 0.055, "start": 100}, None),
    "00020": (_IMMIGRATION, {"arrival": 1.0, "death": 0.1, "start": 0}, None),
    "00021": (_IMMIGRATION, {"arrival": 10.0, "death": 0.1, "start": 0}, None),
    "00022": (_IMMIGRATION, {"arrival": 5.0, "death": 0.1, "start": 0}, None),
    "00028": (_IMMIGRATION, {"arrival": 1.0, "death": 0.1, "start": 0}, {"X": {25: "50 - X"}}),
    "00030": (_DIMERS, {"binding": 0.001, "parting": 0.01, "start": 100}, None),
    "00031": (_DIMERS, {"binding": 0.0002, "parting": 0.004, "start": 1000}, None),
    "00037": ({"-> 5 X": 1, "X ->": "death * X"}, {"death": 0.2, "start": 0}, None),
}
CASES = sorted([*NETWORKS, "00006"])
_networks = {}


def expected(shared, case):
    return pd.read_csv(shared / "dsmts" / case / "expected.csv")


def as_reactions(case):
    reactions, params, doses = NETWORKS[case]
    key = repr((reactions, doses))
    if key not in _networks:
        initial = {"P" if reactions is _DIMERS else "X": "start"}
        _networks[key] = rd.Reactions(reactions, initial, TIMES, doses=doses)
    return _networks[key], params


def as_sbml(shared, case, level="l3v1"):
    species = [c.removesuffix("-sd") for c in expected(shared, case) if c.endswith("-sd")]
    path = shared / "dsmts" / case / f"model-{level}.xml"
    return rd.sbml.Model(path, TIMES, species, integrator="gillespie"), {}


def misses(simulator, params, table, rng, runs=10_000):
    """The most times at which a species' mean or variance is outside the suite's range."""
    outputs = [simulator(params, rng) for _ in range(runs)]
    most = 0
    for species in outputs[0].keys() - {"time"}:
        counts = np.array([output[species] for output in outputs])
        mean, sd = table[f"{species}-mean"].to_numpy(), table[f"{species}-sd"].to_numpy()
        varies, errors = sd > 0, counts - mean
        z = np.sqrt(runs) * errors.mean(axis=0)[varies] / sd[varies]
        y = np.sqrt(runs / 2) * ((errors**2).mean(axis=0)[varies] / sd[varies] ** 2 - 1)
        inexact = errors[:, ~varies].any(axis=0).sum()
        most = max(most, (abs(z) >= 3).sum() + (abs(y) >= 5).sum() + 100 * inexact)
    return int(most)


def passes(simulator, params, table, seed=1):
    """The suite's rule: at most one miss, or more that do not recur when the run is repeated."""
    rng = np.random.default_rng(seed)
    return any(misses(simulator, params, table, rng) <= 1 for _ in range(2))
