import numpy as np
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
