import numpy as np
import pytest

import retrodict as rd
from known_answers import fit, noisy_parameter
from retrodict.problem.trial import with_trial_layout


def test_a_problem_without_data_learns_its_layout_but_cannot_be_calibrated():
    def simulate(params, rng):
        return {"pair": np.ones(2)} if params["theta"] < 2 else None

    problem = noisy_parameter(simulate, observed=None)
    assert with_trial_layout(problem).target.names == ["pair[0]", "pair[1]"]
    with pytest.raises(rd.ProblemError, match="no data"):
        fit(problem, budget=1000)
    with pytest.raises(rd.SimulationError, match="KeyError"):
        with_trial_layout(problem.replace(simulator=lambda p, rng: p["typo"]))
