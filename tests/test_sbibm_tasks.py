"""The nine benchmark tasks are the models that their reference posteriors come from."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from benchmarks.sbibm import measures, tasks
from benchmarks.sbibm.classifier import Classifier

pytestmark = pytest.mark.usefixtures("shared")


@pytest.mark.parametrize("task", tasks.TASKS)
def test_the_true_parameters_give_data_like_the_observation(task):
    truth = np.repeat(tasks.table(f"{task}/obs1/true_parameters.csv"), 500, axis=0)
    simulated = tasks.TASKS[task][1](truth, np.random.default_rng(0))
    low, high = np.quantile(simulated, [0.002, 0.998], axis=0)

    def inside(number):
        observed = tasks.observation(task, number)
        return np.mean((low <= observed) & (observed <= high))

    assert inside(1) >= 0.98
    # These two spread their data so widely that any observation is plausible.
    assert inside(3) < 0.98 or task.startswith("slcp")


def test_the_default_method_is_hard_to_tell_from_the_reference_and_the_prior_is_not():
    run, _ = measures.calibrate("two_moons", tasks.observation("two_moons", 1), 1000, seed=1)
    reference = tasks.reference("two_moons", 1)[:300]
    assert measures.c2st(reference, run.posterior.sample(300, seed=1).to_numpy()) < 0.6
    assert measures.c2st(reference, np.random.default_rng(0).uniform(-1, 1, (300, 2))) > 0.85


def test_the_classifier_is_scikit_learns_step_for_step():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1500)
    x = rng.normal(0, 1 + labels[:, None], (1500, 2)).astype(np.float32)
    theirs = MLPClassifier((20, 20), max_iter=10_000, random_state=1).fit(x, labels)
    ours = Classifier(2, 20).fit(x, labels)
    np.testing.assert_allclose(ours.losses[:30], theirs.loss_curve_[:30], rtol=1e-5)
    assert len(ours.losses) == pytest.approx(theirs.n_iter_, rel=0.2)
    assert np.mean(ours.predict(x) == theirs.predict(x)) > 0.99
