import numpy as np
import pandas as pd
import pytest
from scipy import stats

import retrodict as rd
from known_answers import fit

S = rd.summaries
SAMPLES = np.random.default_rng(0).gamma(2, size=(5, 60))
EVERY_SUMMARY = [
    S.moments(),
    S.quantiles([0, 0.3, 1]),
    S.octile_moments(),
    S.sorted_values(),
    S.autocorrelations(3),
    S.dominant_period(),
    S.peak(),
    S.peak_time(),
    S.total(),
    S.first_passage(3),
    S.time_to_steady_state(),
    S.extinction(1),
]
# Two long stays, and a burst of events between them that takes almost no time.
EVENTS = {"t": [0, 4, 4.25, 4.5, 4.75, 5], "x": [1, 9, 8, 9, 8, 0]}
BY_TIME = {"of": "x", "times": "t", "until": 10}


def as_table(results):
    return np.column_stack(list(results.values()))


def test_moments_and_quantiles_agree_with_scipy_and_numpy():
    expected = [f(SAMPLES, axis=1) for f in (np.mean, np.std, stats.skew, stats.kurtosis)]
    np.testing.assert_allclose(as_table(S.moments()(SAMPLES)).T, expected)
    e = np.quantile(SAMPLES, np.arange(9) / 8, axis=1)
    np.testing.assert_allclose(as_table(S.octiles()(SAMPLES)).T, e[1:8])
    spread = e[6] - e[2]
    robust = [e[4], spread, (e[6] + e[2] - 2 * e[4]) / spread, (e[7] - e[5] + e[3] - e[1]) / spread]
    np.testing.assert_allclose(as_table(S.octile_moments()(SAMPLES)).T, robust)
    assert list(S.quantiles([0.01, 0.125])(SAMPLES)) == ["q1", "q12.5"]


def test_correlations_follow_their_definition():
    x = SAMPLES[0] - SAMPLES[0].mean()
    expected = np.correlate(x, x, "full")[60:63] / (x @ x)
    np.testing.assert_allclose(as_table(S.autocorrelations(3)(SAMPLES))[0], expected)
    pair = {"prey": SAMPLES[0], "predator": np.roll(SAMPLES[0], 2)}
    found = S.cross_correlation("prey", "predator", [-2, 0, 2])(pair)
    assert found["ccf0"] == pytest.approx(np.corrcoef(*pair.values())[0, 1])
    assert found["ccf2"] > 0.9 > 0.3 > abs(found["ccf-2"])


def test_the_dominant_period_falls_between_the_fourier_frequencies():
    wave = 5 + np.sin(2 * np.pi * np.arange(114) / 9.9)
    assert S.dominant_period()(wave)["period"] == pytest.approx(9.9, abs=0.06)
    timed = S.dominant_period(times=np.arange(114) / 2, step=0.5)
    assert timed(wave)["period"] == pytest.approx(4.95, abs=0.03)


def test_landmarks_of_a_series():
    series = np.array([[1, 5, 5, 0, 2, 0, 0, 0, 0, 0], [0, 1, 2, 3, 3, 3, 3, 3, 3, 3]])
    summary = S.combine(
        S.peak(), S.peak_time(), S.total(), S.first_passage(4), S.time_to_steady_state(),
        S.extinction(),
    )  # fmt: skip
    assert as_table(summary(series)).tolist() == [[5, 1, 13, 1, 5, 1, 5], [3, 3, 24, 10, 3, 0, 10]]


def test_events_are_weighted_by_time():
    every_quarter = np.repeat(EVENTS["x"], [16, 1, 1, 1, 1, 20])
    assert S.moments(**BY_TIME)(EVENTS) == pytest.approx(S.moments()(every_quarter))
    assert S.moments(**BY_TIME)(EVENTS)["mean"] == 1.25 != np.mean(EVENTS["x"])
    assert list(S.quantiles([0.5, 0.6, 0.93], **BY_TIME)(EVENTS).values()) == [0, 1, 8]
    assert S.total(**BY_TIME)(EVENTS)["total"] == 12.5
    assert S.peak_time(**BY_TIME)(EVENTS)["peak_time"] == 4
    assert S.extinction(**BY_TIME)(EVENTS) == {"extinct": 1, "extinction_time": 5}
    assert S.first_passage(10, **BY_TIME)(EVENTS)["first_passage"] == 10
    assert S.peak(of="x", times="t", until=3)(EVENTS)["peak"] == 1
    assert S.autocorrelations(2, step=0.25, **BY_TIME)(EVENTS) == pytest.approx(
        S.autocorrelations(2)(np.append(every_quarter, 0))
    )


def test_padded_rows_equal_their_own_trajectories():
    short = {"t": [0, 2], "x": [3, 5]}
    padded = {key: np.array([EVENTS[key], short[key] + [np.nan] * 4]) for key in EVENTS}
    summary = S.combine(S.moments(**BY_TIME), S.octiles(**BY_TIME), S.extinction(**BY_TIME))
    np.testing.assert_allclose(
        as_table(summary(padded)), np.vstack([as_table(summary(one)) for one in (EVENTS, short)])
    )


@pytest.mark.parametrize("summary", EVERY_SUMMARY, ids=repr)
def test_a_gap_fails_its_own_row_and_a_constant_series_fails_nothing(summary):
    rows = SAMPLES.copy()
    rows[1, 7], rows[2] = np.nan, 0.1
    table = as_table(summary(rows))
    assert np.isnan(table[1]).all()
    assert np.isfinite(np.delete(table, 1, axis=0)).all()
    np.testing.assert_allclose(table[3], np.hstack(list(summary(rows[3]).values())))


def test_combined_summaries_have_readable_names_in_a_run():
    def simulate(params, rng):
        times = np.cumsum(rng.exponential(1 / params["rate"], rng.integers(5, 20)))
        return pd.DataFrame({"t": times - times[0], "x": np.arange(len(times))})

    def problem(until):
        source = {"of": "x", "times": "t", "until": until}
        summary = S.combine(
            S.peak(**source),
            level=S.moments(["mean", "sd"], **source),
            area=S.total(**source),
            events=lambda log: len(log["t"]),
        )
        return rd.Problem({"rate": rd.Uniform(1, 2)}, simulate, EVENTS, summary=summary)

    run = fit(problem(10), rd.Rejection(), budget=50, out="run")
    assert run.target.names == ["peak", "level.mean", "level.sd", "area", "events"]
    assert run.n_failed == 0
    assert fit(problem(10), rd.Rejection(), budget=60, out="run").n_simulations == 60
    with pytest.raises(rd.Error, match="the summary has changed"):
        fit(problem(11), rd.Rejection(), budget=70, out="run")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: S.peak()(EVENTS), "choose one with of="),
        (lambda: S.peak(of="xx")(EVENTS), "Did you mean 'x'"),
        (lambda: S.peak(time="t"), "Did you mean 'times'"),
        (lambda: S.autocorrelations(times="t"), "`times` and `step` together"),
        (lambda: S.autocorrelations(60)(SAMPLES), "lag of 60"),
        (lambda: S.total(times=[1, 0])([1, 2]), "must not decrease"),
        (lambda: S.combine(S.peak(), S.peak())(SAMPLES), "both give 'peak'"),
        (lambda: S.quantiles([5, 95]), "from 0 to 1"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(rd.Error, match=message):
        mistake()


def test_the_bootstrap_sd_of_a_mean_needs_blocks_when_rows_are_dependent():
    draws = np.random.default_rng(0).normal(size=500)

    def sd_of_mean(data, **settings):
        problem = rd.Problem({"a": rd.Normal(0, 1)}, lambda p, rng: 0, data, summary=S.moments())
        return rd.bootstrap_sd(problem, **settings)["mean"]

    exact = draws.std() / np.sqrt(500)
    assert sd_of_mean(draws) == pytest.approx(exact, rel=4 / np.sqrt(2000))
    assert sd_of_mean(np.repeat(draws, 4), resamples=300, block=40) == pytest.approx(exact, rel=0.3)
    assert sd_of_mean(np.repeat(draws, 4), resamples=300) < 0.6 * exact
