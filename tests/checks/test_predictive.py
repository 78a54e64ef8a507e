import numpy as np
import pandas as pd
import pytest

import retrodict as rd
from known_answers import STANDARD_ERRORS, add_noise, fit, noisy_parameter

QUIET = {"workers": 1, "progress": False}


def decay(params, rng):
    days = np.arange(params["days"])
    level = params["dose"] * np.exp(-days / params["life"])
    return {"measured": pd.Series(rng.normal(level, 0.3), days), "hidden": level}


DATA = {"measured": pd.Series(10 * np.exp(-np.arange(8) / 4))}
PRIOR = {
    "rate": rd.Uniform(0.05, 1),
    "life": rd.Derived(lambda p: 1 / p["rate"]),
    "dose": 10.0,
    "days": 8,
}
DECAY = rd.Problem(PRIOR, decay, DATA, summary=lambda output: output["measured"].mean())


@pytest.fixture(scope="module")
def fitted():
    return fit(DECAY, rd.SMC(), budget=1000)


def predict(run, problem=DECAY, **settings):
    return rd.check.posterior_predictive(problem, run, **{"budget": 200} | QUIET | settings)


def test_the_prior_predictive_has_the_right_moments_with_data_or_without():
    problem = noisy_parameter(rd.batched(add_noise))
    for given in (problem, problem.replace(observed=None)):
        check = rd.check.prior_predictive(given, budget=4000, seed=1, **QUIET)
        sd = np.sqrt(100 / 12 + 0.64)
        assert check.table["mean"]["s"] == pytest.approx(5, abs=STANDARD_ERRORS * sd / 4000**0.5)
        assert check.table["sd"]["s"] == pytest.approx(sd, rel=STANDARD_ERRORS / 8000**0.5)
        assert check.ok
        assert ("observed" in check.table) == given.has_data


def test_a_prior_that_cannot_produce_the_data_is_told():
    check = rd.check.prior_predictive(noisy_parameter(observed=30), seed=1, **QUIET)
    assert not check.ok
    assert "s is 30" in repr(check)
    assert check.table["below"]["s"] == 1


def test_the_posterior_predictive_is_weighted():
    run = fit(noisy_parameter(rd.batched(add_noise)), rd.Rejection(keep=2000), budget=2000)
    weights = np.exp(-0.5 * ((run.posterior.particles.theta.to_numpy() - 6.5) / 0.8) ** 2)
    run.posterior.weights = weights / weights.sum()
    table = predict(run, run.problem, budget=4000).table
    assert table["mean"]["s"] == pytest.approx(6.5, abs=0.2)
    assert table["sd"]["s"] == pytest.approx(0.8 * 2**0.5, rel=0.1)


def test_raw_outputs_give_bands_around_the_series(fitted):
    check = predict(fitted, outputs=True)
    assert list(check.table.index) == [f"measured[{day}]" for day in range(8)]
    assert check.table["observed"].between(check.table["5%"], check.table["95%"]).all()
    assert check.ok
    wiggly = {"measured": DATA["measured"] + 2 * np.array([1, -1] * 4)}
    assert not predict(fitted, DECAY.replace(observed=wiggly), outputs=True).ok


def test_a_quantity_may_need_what_was_never_observed(fitted):
    check = predict(fitted, quantity=lambda output: {"last": output["hidden"][-1]})
    np.testing.assert_allclose(check.samples["last"], 10 * np.exp(-7 * check.parameters["rate"]))
    assert "observed" not in check.table


def test_a_scenario_changes_values_and_derived_ones_follow(fitted):
    def hidden(**scenario):
        return predict(fitted, quantity=lambda output: output["hidden"], scenario=scenario)

    usual, slower = hidden(), hidden(rate=rd.Derived(lambda p: p["rate"] / 2), dose=20, days=12)
    assert slower.samples.shape[1] == 12
    np.testing.assert_allclose(slower.parameters["life"], 2 * usual.parameters["life"])
    np.testing.assert_allclose(slower.samples["s[2]"], 2 * usual.samples["s[1]"])
    np.testing.assert_allclose(hidden(rate=2).samples["s[1]"], 10 * np.exp(-2))
    doubled = hidden(dose=rd.Derived(lambda p: 2 * p["dose"]))
    np.testing.assert_allclose(doubled.samples, 2 * usual.samples)


def test_a_check_keeps_to_its_budget_resumes_and_has_its_own_noise():
    calls = []

    def simulate(params, rng):
        calls.append(None)
        return rng.normal(params["theta"], 0.8)

    problem = noisy_parameter(simulate)
    run = fit(problem, rd.Rejection(keep=50), budget=100)
    calls.clear()
    first = predict(run, problem, budget=100, out="check")
    assert len(calls) == 100
    more = predict(run, problem, budget=150, out="check")
    assert len(calls) <= 152  # one is repeated, to see that the simulator is the same
    assert more.samples.head(100).equals(first.samples)
    assert more.samples.equals(predict(run, problem, budget=150, workers=2).samples)
    assert not set(more.run.simulations.seed) & set(run.simulations.seed)
    with pytest.raises(rd.StoreError, match="another posterior"):
        predict(rd.recut(run, keep=20), problem, budget=150, out="check")
    calls.clear()
    rd.check.prior_predictive(problem.replace(observed=None), budget=30, **QUIET)
    assert len(calls) == 30


def test_failures_are_left_out_and_counted():
    problem = noisy_parameter(lambda p, rng: np.nan if p["theta"] > 8 else add_noise(p, rng))
    check = rd.check.prior_predictive(problem, budget=200, seed=1, **QUIET)
    assert f"{200 - len(check.samples)} of 200 simulations failed" in check.conclusion
    assert check.parameters["theta"].max() <= 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": {"rte": 1}}, "Did you mean 'rate'"),
        ({"scenario": {"rate": lambda p: 1}}, "rd.Derived"),
        ({"scenario": {"dose": rd.Uniform(0, 1)}}, "not a distribution"),
        ({"scenario": [1]}, "dict of values"),
        ({"outputs": True, "quantity": len}, "either"),
        ({"budget": 0}, "budget"),
        ({"problem": DECAY.replace(prior=PRIOR | {"rate": rd.Uniform(0, 2)})}, "prior of rate"),
    ],
)
def test_mistakes_are_refused(fitted, settings, message):
    with pytest.raises(rd.Error, match=message):
        predict(fitted, **settings)


def test_a_problem_on_a_data_file_can_be_predicted_beyond_its_rows(tmp_path):
    DATA["measured"].rename_axis("day").rename("measured").to_csv(tmp_path / "data.csv")

    def simulate(params, rng):
        return {"measured": decay(params, rng)["measured"].rename_axis("day")}

    problem = rd.Problem(PRIOR, simulate, rd.read_data(tmp_path / "data.csv", index="day"))
    run = fit(problem, rd.Rejection(keep=30), budget=300)
    assert predict(run, problem, budget=40, outputs=True).table["observed"].iloc[0] == 10
    assert len(predict(run, problem, budget=40, outputs=True, scenario={"days": 20}).table) == 20
