import numpy as np
import pandas as pd
import pytest

import retrodict as rd
from known_answers import add_noise, fit, noisy_parameter


def combined(run):
    return np.concatenate([batch.summaries for batch in run.batches()])


@pytest.mark.parametrize(("reduce", "name"), [(None, "mean"), (np.median, "median"), (max, "max")])
def test_replicates_are_combined_and_one_failure_fails_the_point(reduce, name):
    def simulate(params, rng):
        return np.nan if rng.random() < 0.1 else add_noise(params, rng)

    fit(
        noisy_parameter(simulate, replicates=3, reduce=reduce),
        rd.Rejection(),
        budget=302,
        out="run",
    )
    run = rd.load("run")
    by_point = run.simulations.groupby(run.simulations.id // 3)
    assert run.n_simulations == 300
    assert (by_point.theta.nunique() == 1).all()
    np.testing.assert_allclose(
        combined(run)[:, 0], by_point.s.agg(name).where(by_point.s.count() == 3)
    )


def test_an_observed_mean_of_outputs_is_matched_by_the_summary_of_mean_outputs():
    problem = noisy_parameter(
        lambda p, rng: rng.normal(size=5), observed=np.ones(5), summary=np.max, replicates=2
    )
    run = fit(problem, rd.Rejection(), budget=100)
    outputs = np.array(list(run.outputs().values())).reshape(50, 2, 5)
    np.testing.assert_allclose(combined(run)[:, 0], outputs.mean(axis=1).max(axis=1))


def test_a_reduce_that_cannot_work_is_refused_with_the_problem():
    with pytest.raises(rd.ProblemError, match="reduce must"):
        noisy_parameter(observed={"y": 1}, replicates=2, reduce=sum)
    with pytest.raises(rd.ProblemError, match="replicates of 2 or more"):
        noisy_parameter(reduce=np.median)


@pytest.mark.parametrize(
    "index",
    [pd.date_range("2020-01-01", periods=2), pd.MultiIndex.from_tuples([("a", 1), ("b", 1)])],
)
def test_outputs_with_labels_that_json_lacks_are_combined(index):
    problem = noisy_parameter(
        lambda p, rng: {7: pd.Series([p["theta"], 1], index)[::-1]},
        observed={7: pd.Series([6.5, 1], index)},
        summary=lambda output: output[7][index[0]],
        replicates=2,
    )
    run = fit(problem, rd.Rejection(), budget=40)
    np.testing.assert_allclose(combined(run)[:, 0], run.simulations.theta[::2])


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_summary_need_only_be_finite_for_the_mean_output():
    def simulate(params, rng):
        return np.nan if rng.random() < 0.1 else rng.integers(2)

    run = fit(noisy_parameter(simulate, summary=np.log, replicates=2), rd.Rejection(), budget=200)
    outputs = np.array([run.outputs().get(i, np.nan) for i in range(200)])
    assert run.n_failed == np.isnan(outputs).sum()
    means = outputs.reshape(-1, 2).mean(axis=1)
    np.testing.assert_allclose(combined(run)[:, 0], np.log(np.where(means > 0, means, np.nan)))


def test_outputs_that_have_no_mean_stop_the_run_at_its_first_simulation():
    calls = []
    problem = noisy_parameter(
        lambda p, rng: calls.append(1) or [1, 2], observed=[1, 2, 3], summary=np.mean, replicates=2
    )
    with pytest.raises(rd.ProblemError, match=r"length 2.*as observed_summaries"):
        fit(problem, rd.Rejection(), budget=200)
    assert len(calls) == 1
