import matplotlib.pyplot as plt
import numpy as np
import pytest

import retrodict as rd
from known_answers import fit

ODD_NAME = "$x<script>alert(1)</script>\\oops$"


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


def _simulate(params, rng):
    if params["rate"] > 100:
        raise ValueError(f"<img src=x onerror=alert(2)> at {params['rate']}")
    means = [np.log10(params["rate"]), params["n"], params["shape"] == "<b>", params[ODD_NAME]]
    level, count, shape, odd = rng.normal(means, [0.3, 1, 0.6, 0.1])
    return {"<i>level": level, "count": round(count), "shape": shape, "odd": odd}


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A loaded run with every kind of parameter, failures, a bound pressed on and odd names."""
    prior = {
        "rate": rd.LogUniform(1e-3, 1e3),
        "n": rd.Integer(1, 10),
        "shape": rd.Choice(["<b>", "_disc"]),
        ODD_NAME: rd.Uniform(0, 1),
    }
    problem = rd.Problem(prior, _simulate, {"<i>level": 1, "count": 4, "shape": 1, "odd": 1.2})
    folder = tmp_path_factory.mktemp("awkward")
    fit(problem, rd.SMC(max_generations=4), budget=5000, out=folder, description="<u>Odd</u> & co")
    return rd.load(folder)


@pytest.fixture(scope="session")
def awkward_page(awkward, tmp_path_factory):
    check = rd.check.summaries(awkward, {"<em>": ["odd"]})
    return rd.report(awkward, tmp_path_factory.mktemp("page") / "report.html", checks=[check])
