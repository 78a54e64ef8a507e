"""The benchmarks' own machinery, at sizes that measure nothing."""

import numpy as np
import pytest

from benchmarks import kernels
from benchmarks.measuring import call
from benchmarks.peers import tables, trials, with_retrodict
from benchmarks.peers.tasks import TASKS
from benchmarks.records import Records


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_plain_and_the_batched_simulator_are_one_model(task):
    def both(rng, shift):
        params = [2.5] * len(task.bounds)
        plain = np.array([task.simulate(rng, *params) for _ in range(500)])
        batch = task.simulate_batch(rng, *(np.full(500, p + shift) for p in params))
        error = np.sqrt((plain.var(axis=0) + batch.var(axis=0)) / 500)
        return np.abs(plain.mean(axis=0) - batch.mean(axis=0)) / error

    rng = np.random.default_rng(0)
    assert both(rng, 0).max() < 4 < both(rng, 0.3).max()


def test_a_fit_counts_the_simulations_that_its_store_holds(tmp_path):
    fit = with_retrodict.fit(TASKS["overhead"], 50, True, 1, tmp_path)
    assert fit.simulations == trials.simulations_kept("retrodict", tmp_path) > 5 * 50


def test_a_call_gives_the_value_or_the_traceback():
    assert call("textwrap:wrap", text="a b", width=1) == ["a", "b"]
    with pytest.raises(RuntimeError, match="invalid width"):
        call("textwrap:wrap", text="a b", width=0)


def test_saved_figures_are_judged_against_the_targets(tmp_path):
    for tool, cost in {"retrodict": 10, "pyabc": 500, "pymc": 30}.items():
        Records("peers", tmp_path).save("plain-1000", tool, {"microseconds_each": cost})
    rows = tables.targets(Records("peers", tmp_path)).splitlines()[2:5]
    cells = [[cell.strip() for cell in row.split("|")[2:5:2]] for row in rows]
    assert cells == [["50", "met"], ["3", "missed"], ["", "not measured"]]


def test_a_kernel_that_stops_short_gets_no_figure():
    with pytest.raises(RuntimeError, match="stopped short"):
        kernels.measure(kernels.CASES["two-moons"], seeds=1, budget=500)
