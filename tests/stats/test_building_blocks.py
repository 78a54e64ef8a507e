import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from retrodict.stats.mixture import GaussianMixture, fit_mixture
from retrodict.stats.regression import ridge
from retrodict.stats.weights import systematic_resample, weighted_quantile

counts = st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any).map(np.array)


@given(counts, st.integers(1, 200))
def test_systematic_resampling_is_within_one_of_the_expected_counts(weights, n):
    drawn = systematic_resample(weights.astype(float), n, np.random.default_rng(0))
    assert (
        np.abs(np.bincount(drawn, minlength=len(weights)) - n * weights / weights.sum()).max() < 1
    )


@given(counts, st.integers(0, 16))
def test_a_weighted_quantile_is_that_of_the_repeated_values(weights, sixteenths):
    values = np.cos(np.arange(len(weights)))
    expected = np.quantile(np.repeat(values, weights), sixteenths / 16, method="inverted_cdf")
    assert weighted_quantile(values, weights.astype(float), sixteenths / 16) == expected


@pytest.mark.parametrize("factors", [1, 2])
def test_a_mixture_samples_from_the_density_that_it_states(factors):
    covariances = np.array([[[1, 0.8], [0.8, 1]], [[0.2, -0.1], [-0.1, 0.5]]])[:factors]
    mixture = GaussianMixture(
        np.array([0.3, 0.7]), np.array([[0.0, 0], [5, 1]]), np.linalg.cholesky(covariances)
    )
    n = 20_000
    points = mixture.sample(n, np.random.default_rng(0))
    parts = [stats.multivariate_normal(mixture.means[k], covariances[k % factors]) for k in (0, 1)]
    density = 0.3 * parts[0].pdf(points) + 0.7 * parts[1].pdf(points)
    np.testing.assert_allclose(mixture.log_density(points), np.log(density))
    for part in parts:
        ratios = part.pdf(points) / density
        assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / n**0.5)

    fitted = fit_mixture(points, np.full(n, 1 / n))
    assert np.mean(np.log(density) - fitted.log_density(points)) == pytest.approx(0, abs=0.01)


def test_ridge_residuals_are_those_of_fits_without_each_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3))
    y = x @ [[1], [2], [3]] + rng.normal(0, 1e-2, (30, 1))
    design = np.column_stack([np.ones(30), x])
    left_out = [
        y[i] - design[i] @ np.linalg.lstsq(np.delete(design, i, 0), np.delete(y, i, 0))[0]
        for i in range(30)
    ]
    np.testing.assert_allclose(ridge(x, y).held_out_residuals, left_out, atol=3e-3)
    assert np.abs(ridge(rng.normal(size=(30, 25)), y).coefficients).max() < 1
