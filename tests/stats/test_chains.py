import numpy as np
import pytest
from scipy.signal import lfilter

from retrodict.stats.chains import effective_draws, r_hat

NOISE = np.random.default_rng(0).normal(size=(4, 10_000))


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_the_ess_of_an_autoregression_is_known_whatever_its_tails(rho):
    chains = lfilter([1], [1, -rho], NOISE)
    assert effective_draws(chains) == pytest.approx(NOISE.size * (1 - rho) / (1 + rho), rel=0.2)
    assert effective_draws(np.sinh(3 * chains)) == pytest.approx(effective_draws(chains), rel=0.05)
    assert r_hat(chains) < 1.01


@pytest.mark.parametrize(
    "faulty",
    [
        NOISE + np.array([[0], [0], [0], [1]]),
        NOISE * np.array([[1], [1], [1], [4]]),
        NOISE + np.linspace(-1, 1, 10_000),
        np.repeat(np.arange(4.0)[:, None], 100, axis=1),
    ],
    ids=["shifted", "wider", "drifting", "stuck"],
)
def test_chains_that_have_not_mixed_are_seen(faulty):
    assert r_hat(faulty) > 1.05
    assert effective_draws(faulty) < 100
