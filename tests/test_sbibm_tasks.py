"""The nine benchmark tasks are the models that their reference posteriors come from."""

import numpy as np
import pytest

from benchmarks.sbibm import measures, tasks

pytestmark = pytest.mark.usefixtures("shared")


@pytest.mark.parametrize("task", tasks.TASKS)
def test_the_true_parameters_give_data_like_the_observation(task):
    truth = np.repeat(tasks.table(f"{task}/obs1/true_parameters.csv"), 500, axis=0)
    simulated = tasks.TASKS[task][1](truth, np.random.default_rng(0))
    low, high = np.quantile(simulated, [0.002, 0.998], axis=0)
    observed = tasks.observation(task, 1)
    assert np.all((low <= observed) & (observed <= high))
    assert np.any(
        np.abs(np.median(simulated, axis=0) - tasks.observation(task, 3)) > 0.25 * (high - low)
    )


def test_the_default_method_is_hard_to_tell_from_the_reference_and_the_prior_is_not():
    run, _ = measures.calibrate("two_moons", tasks.observation("two_moons", 1), 1000, seed=1)
    reference = tasks.reference("two_moons", 1)[:500]
    assert measures.c2st(reference, run.posterior.sample(500, seed=1).to_numpy()) < 0.6
    assert measures.c2st(reference, np.random.default_rng(0).uniform(-1, 1, (500, 2))) > 0.85
