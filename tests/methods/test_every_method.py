"""Situations that have broken other calibration tools. Every method in `entrants` faces each."""

import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import retrodict as rd
from entrants import ENTRANTS
from known_answers import (
    STANDARD_ERRORS,
    add_noise,
    assert_differs,
    assert_identical,
    assert_matches,
    findings,
    fit,
    moments,
    noisy_parameter,
)
from processes import run_script

every_method = pytest.mark.parametrize("entrant", ENTRANTS, ids=lambda entrant: entrant.name)
pytestmark = every_method

UNIFORM_SD = 12**-0.5


@pytest.fixture
def solve(entrant, request):
    """Calibrate with the entrant. Where it is known to refuse the case, check that it does."""
    if reason := entrant.misses.get(request.node.originalname):
        pytest.xfail(reason)

    def solve(problem, noise, **settings):
        settings.setdefault("budget", entrant.budget)
        pattern = entrant.refuses.get(request.node.originalname)
        if pattern is None:
            return fit(problem, entrant.make(noise), **settings)
        with pytest.raises(rd.Error, match=pattern):
            fit(problem, entrant.make(noise), **settings)
        pytest.skip(f"{entrant.name} refuses this case, as it should")

    return solve


@rd.batched
def pure_noise(params, rng):
    return rng.normal(size=len(next(iter(params.values()))))


def never_called(params, rng):
    pytest.fail("no simulation should have been spent")


def test_scales_and_offsets_of_parameters_do_not_matter(entrant, solve):
    offsets, scales = np.array([5e-12, -3, 2e9]), np.array([1e-12, 1, 1e9])

    @rd.batched
    def simulate(params, rng):
        unit = (np.column_stack([params[name] for name in "abc"]) - offsets) / scales
        return rng.normal(unit, 0.1)

    prior = {n: rd.Uniform(o, o + s) for n, o, s in zip("abc", offsets, scales, strict=True)}
    posterior = solve(rd.Problem(prior, simulate, [0.5, 0.5, 0.5]), 0.1).posterior
    for name, offset, scale in zip("abc", offsets, scales, strict=True):
        assert_matches(posterior, name, offset + 0.5 * scale, 0.1 * scale, error=entrant.error)
        assert_differs(
            posterior, name, offset + 0.5 * scale, UNIFORM_SD * scale, error=entrant.error
        )


def test_data_that_say_nothing_return_a_log_uniform_prior(entrant, solve):
    prior = {
        "k": rd.LogUniform(1e-4, 1e4),
        "decade": rd.Derived(rd.batched(lambda p: np.log10(p["k"]))),
    }
    posterior = solve(rd.Problem(prior, pure_noise, 0.0), 1).posterior
    assert_matches(posterior, "decade", 0, 8 * UNIFORM_SD, error=entrant.error, kurtosis=1.8)
    assert_differs(posterior, "decade", 3.5, 0.5)


def test_a_ridge_is_covered_from_end_to_end(entrant, solve):
    simulate = rd.batched(lambda p, rng: rng.normal(p["a"] + p["b"], 1e-3))
    problem = rd.Problem({"a": rd.Uniform(0, 1), "b": rd.Uniform(0, 1)}, simulate, 1.0)
    posterior = solve(problem, 1e-3).posterior
    assert_matches(posterior, "a", 0.5, UNIFORM_SD, error=entrant.error, kurtosis=1.8)
    draws = posterior.sample(1000, seed=0)
    assert (draws.a + draws.b).std() < 0.01


def test_a_truth_in_the_corner_keeps_all_draws_in_bounds(entrant, solve):
    simulate = rd.batched(lambda p, rng: rng.normal(np.column_stack([p["a"], p["scale"]]), 0.05))
    problem = rd.Problem({"a": rd.Uniform(0, 1), "scale": rd.HalfNormal(1)}, simulate, [1.0, 0.0])
    run = solve(problem, 0.05)
    for table in (run.posterior.particles, run.simulations):
        assert table.a.between(0, 1).all()
        assert (table.scale >= 0).all()
    half_normal = stats.halfnorm(scale=0.05)
    allowances = {"error": entrant.error, "kurtosis": 3.9}
    assert_matches(run.posterior, "a", 1 - half_normal.mean(), half_normal.std(), **allowances)


def test_an_integer_parameter_matches_enumeration(entrant, solve):
    @rd.batched
    def simulate(params, rng):
        assert params["n"].dtype.kind == "i"
        return rng.binomial(params["n"], 0.5)

    posterior = solve(rd.Problem({"n": rd.Integer(1, 20)}, simulate, 5), 1.5).posterior
    n = np.arange(1, 21)
    assert posterior.particles.n.dtype.kind == "i"
    assert_matches(posterior, "n", *moments(n, stats.binom.pmf(5, n, 0.5)), error=entrant.error)
    assert_differs(posterior, "n", *moments(n, np.ones(20)), error=entrant.error)


def test_real_integer_categorical_and_fixed_parameters_together(entrant, solve):
    @rd.batched
    def simulate(params, rng):
        shift = np.where(params["shape"] == "ring", params["gap"], 0)
        return rng.normal(np.column_stack([params["x"], params["n"], shift]), 0.5)

    shapes = rd.Choice(["disc", "ring", "rod"])
    prior = {"x": rd.Normal(0, 1), "n": rd.Integer(1, 4), "shape": shapes, "gap": 1.0}
    posterior = solve(rd.Problem(prior, simulate, [0.5, 2, 1.0]), 0.5).posterior
    assert_matches(posterior, "x", 0.4, 0.2**0.5, error=entrant.error)
    ring = 1 / (1 + 2 * np.exp(-2))
    error = np.sqrt(ring * (1 - ring)) * entrant.error
    assert posterior.probabilities("shape")["ring"] == pytest.approx(ring, abs=error)
    assert set(posterior.particles.gap) == {1.0}
    assert "P(shape = ring)" in repr(posterior)


def test_a_constraint_gives_the_uniform_triangle(entrant, solve):
    prior = {"a": rd.Uniform(0, 1), "b": rd.Uniform(0, 1)}
    run = solve(
        rd.Problem(prior, pure_noise, 0.0, constraint=rd.batched(lambda p: p["a"] > p["b"])), 1
    )
    for table in (run.simulations, run.posterior.particles):
        assert (table.a > table.b).all()
    assert_matches(run.posterior, "a", 2 / 3, 18**-0.5, error=entrant.error, kurtosis=2.4)
    assert_matches(run.posterior, "b", 1 / 3, 18**-0.5, error=entrant.error, kurtosis=2.4)
    assert_differs(run.posterior, "a", 0.5, UNIFORM_SD, error=entrant.error)


def test_a_constraint_that_nothing_satisfies_is_an_error(solve):
    with pytest.raises(rd.Error, match="constraint held at 0 of"):
        solve(noisy_parameter(never_called, constraint=lambda p: p["theta"] > 11), 1, out="run")
    assert not Path("run").exists()


def test_a_dirichlet_prior_gives_the_conjugate_posterior(entrant, solve):
    simulate = rd.batched(lambda p, rng: rng.multinomial(30, p["w"])[:, :2])
    posterior = solve(rd.Problem({"w": rd.Dirichlet([1, 2, 3])}, simulate, [15, 9]), 2.5).posterior
    np.testing.assert_allclose(posterior.particles.sum(axis=1), 1)
    for i, count in enumerate([16, 11, 9]):
        exact = stats.beta(count, 36 - count)
        assert_matches(posterior, f"w[{i}]", exact.mean(), exact.std(), error=entrant.error)


def test_constant_and_duplicated_summaries_are_named_and_do_no_harm(entrant, solve):
    @rd.batched
    def simulate(params, rng):
        y = add_noise(params, rng)
        return {"y": y, "again": y, "flat": np.full(len(y), 2.0)}

    run = solve(noisy_parameter(simulate, observed={"y": 6.5, "again": 6.5, "flat": 2}), 0.8)
    assert "flat" in findings(run)["constant_summary"]
    assert "again repeats y" in findings(run)["duplicate_summary"]
    assert_matches(run.posterior, "theta", 6.5, 0.8, error=entrant.error)


def test_a_deterministic_simulator_ends_at_its_solution(solve):
    run = solve(noisy_parameter(rd.batched(lambda p, rng: p["theta"] ** 2), observed=9.0), 0.05)
    assert run.posterior.mean()["theta"] == pytest.approx(3, abs=0.02)
    assert run.posterior.sd()["theta"] < 0.03


def test_counts_that_tie_at_distance_zero(entrant, solve):
    simulate = rd.batched(lambda p, rng: rng.binomial(10, p["p"]))
    posterior = solve(rd.Problem({"p": rd.Uniform(0, 1)}, simulate, 4), 1.5).posterior
    assert_matches(
        posterior, "p", stats.beta(5, 7).mean(), stats.beta(5, 7).std(), error=entrant.error
    )


@pytest.mark.parametrize("share", [0.05, 0.9])
def test_the_run_goes_on_through_failures_and_reports_them(entrant, solve, share):
    def simulate(params, rng):
        luck = rng.random() / share
        if luck < 0.5:
            raise FloatingPointError("the solver gave up")
        return np.nan if luck < 1 else add_noise(params, rng)

    run = solve(noisy_parameter(simulate), 0.8, budget=min(entrant.budget, 40_000))
    error = STANDARD_ERRORS * np.sqrt(share * (1 - share) / run.n_simulations)
    assert run.n_failed / run.n_simulations == pytest.approx(share, abs=error)
    assert f"{run.n_failed:,} of" in findings(run)["failures"]
    assert set(run.simulations.status) == {"ok", "error", "non-finite"}
    assert_matches(run.posterior, "theta", 6.5, 0.8, error=entrant.error)


def test_failures_that_depend_on_the_parameter_count_against_it(entrant, solve):
    def survival(theta):
        return stats.norm.cdf(6.5 - theta)

    @rd.batched
    def simulate(params, rng):
        survives = rng.random(len(params["theta"])) < survival(params["theta"])
        return np.where(survives, add_noise(params, rng), np.nan)

    run = solve(noisy_parameter(simulate), 0.8)
    theta = np.linspace(0, 10, 2001)
    exact = moments(theta, stats.norm.pdf(6.5, theta, 0.8) * survival(theta))
    assert_matches(run.posterior, "theta", *exact, error=entrant.error)
    assert_differs(run.posterior, "theta", 6.5, 0.8, error=entrant.error)
    assert "cluster where theta >" in findings(run)["failures"]


def test_a_simulator_that_always_fails_stops_promptly_with_its_traceback(solve):
    calls = []

    def broken(params, rng):
        calls.append(params)
        return 1 / 0

    with pytest.raises(rd.Error, match=r"(?s)theta=\d.*in broken.*1 / 0.*ZeroDivisionError"):
        solve(noisy_parameter(broken), 0.8)
    assert len(calls) == 50


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ({"paek": 1.0, "curve": [1, 2, 3]}, "'paek'.*Did you mean 'peak'"),
        ({"peak": 1.0, "curve": [1, 2]}, "'curve' has length 3.*length 2"),
        ({"peak": 1.0, "curve": [1, np.inf, 3]}, r"curve\[1\] is inf.*leave an entry out"),
    ],
)
def test_data_that_do_not_fit_are_refused_at_the_first_call(solve, observed, message):
    calls = []

    def simulate(params, rng):
        calls.append(params)
        return {"peak": rng.normal(), "curve": rng.normal(size=3)}

    with pytest.raises(rd.Error, match=message):
        solve(noisy_parameter(simulate, observed=observed), 1)
    assert len(calls) <= 1


def test_a_key_that_the_data_lack_is_left_out_and_told(entrant, solve):
    simulate = rd.batched(lambda p, rng: {"y": add_noise(p, rng), "spare": 1e6 * p["theta"]})
    run = solve(noisy_parameter(simulate, observed={"y": 6.5}), 0.8)
    assert "spare" in findings(run)["ignored_summaries"]
    assert_matches(run.posterior, "theta", 6.5, 0.8, error=entrant.error)


def test_summaries_that_change_shape_name_the_call(solve):
    calls = []

    def simulate(params, rng):
        calls.append(params)
        return rng.normal(size=2 if len(calls) <= 7 else 3)

    with pytest.raises(rd.Error, match=r"simulation 7 \(theta=.*length 3.*length 2"):
        solve(noisy_parameter(simulate, observed=[0, 0]), 1)


def test_an_unreachable_tolerance_keeps_to_the_budget_and_says_so(entrant):
    if entrant.unreachable is None:
        pytest.skip(f"{entrant.name} has no tolerance to ask for")
    calls = []

    def simulate(params, rng):
        calls.append(params)
        return add_noise(params, rng)

    run = fit(noisy_parameter(simulate), entrant.unreachable, budget=2000)
    assert len(calls) == run.n_simulations <= 2000
    assert run.stop_reason == "budget"
    assert "tolerance_not_reached" in findings(run)
    assert not run.verdict.ok
    assert run.epsilon > 1e-3
    assert run.posterior.mean()["theta"] == pytest.approx(6.5, abs=0.8)


def test_too_few_particles_are_refused_before_simulating(entrant):
    problem = rd.Problem({name: rd.Normal(0, 1) for name in "abcdefgh"}, never_called, 0.0)
    method, budget = (
        (entrant.five_particles, 10_000) if entrant.five_particles else (entrant.make(1), 5)
    )
    with pytest.raises(rd.Error, match=r"too few|too small|at least"):
        fit(problem, method, budget=budget)


def test_uneven_run_times_bias_nothing_on_any_number_of_workers(entrant, solve):
    def simulate(params, rng):
        if 6.5 < params["theta"] < 6.6:
            time.sleep(0.002)
        return add_noise(params, rng)

    alone, shared = (
        solve(noisy_parameter(simulate), 0.8, budget=entrant.small_budget, workers=workers)
        for workers in (1, 3)
    )
    assert_identical(alone, shared)


def fatal_at_call(params, rng, calls=[]):  # noqa: B006
    import os
    import signal

    calls.append(None)
    if len(calls) == int(os.environ.get("FATAL_CALL", 0)):
        os.kill(os.getpid(), signal.SIGKILL)
    return {"y": add_noise(params, rng), "wide": rng.normal(100 * params["theta"], 300)}


def two_summaries():
    return noisy_parameter(fatal_at_call, observed={"y": 6.5, "wide": 650})


IN_A_NEW_PROCESS = f"""
    sys.path.insert(0, {str(Path(__file__).parent)!r})
    from test_every_method import ENTRANTS, fit, two_summaries
    entrant = next(entrant for entrant in ENTRANTS if entrant.name == sys.argv[1])
"""


def test_a_killed_run_resumed_on_other_workers_equals_the_unbroken_one(entrant, solve):
    unbroken = solve(two_summaries(), 0.8, budget=entrant.small_budget)
    script = f"""{IN_A_NEW_PROCESS}
    os.environ["FATAL_CALL"] = "{unbroken.n_simulations * 2 // 3}"
    fit(two_summaries(), entrant.make(0.8), budget=entrant.small_budget, out="run")
    """
    assert run_script(script, entrant.name) == -9
    assert rd.load("run").stop_reason == "unfinished"
    resumed = solve(two_summaries(), 0.8, budget=entrant.small_budget, out="run", workers=2)
    assert_identical(resumed, unbroken)
    assert_identical(rd.load("run"), unbroken)


def test_a_run_carries_on_in_a_new_process(entrant, solve):
    """Under a later stopping rule where the method has one, and else under a larger budget."""
    budget = entrant.small_budget
    three, six = entrant.three_then_six or (None, None)
    script = f"""{IN_A_NEW_PROCESS}
    method = entrant.three_then_six[0] if entrant.three_then_six else entrant.make(0.8)
    fit(two_summaries(), method, budget={10 * budget if three else budget}, out="run")
    """
    assert run_script(script, entrant.name) == 0
    before = rd.load("run")
    if three:
        continued = fit(two_summaries(), six, budget=10 * budget, out="run")
        assert (len(before.stages), len(continued.stages)) == (3, 6)
        assert_identical(continued, fit(two_summaries(), six, budget=10 * budget))
    else:
        continued = solve(two_summaries(), 0.8, budget=2 * budget, out="run")
        assert budget < continued.n_simulations <= 2 * budget
    assert continued.simulations.head(before.n_simulations).equals(before.simulations)
    assert_matches(continued.posterior, "theta", 6.5, 0.773, error=1.5 * entrant.error)
