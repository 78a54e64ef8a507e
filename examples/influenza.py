"""Influenza in an English boarding school, 1978: how infectious was it, and for how long?

Data: Anonymous (1978), Influenza in a boarding school, British Medical Journal.
"""

import numpy as np

import retrodict as rd

BOYS = 763
IN_BED = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]  # daily, from 22 January
STEPS_PER_DAY = 10


@rd.batched
def outbreak(params, rng):
    """A stochastic SIR model for many parameter values at once, from one case on 21 January."""
    recovery_rate = 1 / params["infectious_days"]
    contact_rate = params["R0"] * recovery_rate
    susceptible = np.full(len(recovery_rate), BOYS - 1)
    infected = np.ones_like(susceptible)
    days = []
    for _ in IN_BED:
        for _ in range(STEPS_PER_DAY):
            exposure = contact_rate * infected / BOYS / STEPS_PER_DAY
            infections = rng.binomial(susceptible, -np.expm1(-exposure))
            recoveries = rng.binomial(infected, recovery_rate / STEPS_PER_DAY)
            susceptible = susceptible - infections
            infected = infected + infections - recoveries
        days.append(infected)
    # Not every infected boy is in bed on the day, and not every boy in bed is infected.
    return {"in_bed": rng.negative_binomial(20, 20 / (20 + np.stack(days, axis=1)))}


problem = rd.Problem(
    prior={"R0": rd.Uniform(1, 10), "infectious_days": rd.Uniform(0.5, 6)},
    simulator=outbreak,
    observed={"in_bed": IN_BED},
)

if __name__ == "__main__":
    run = rd.calibrate(problem, budget=20_000, seed=1, description="Influenza, 1978")
    print(run)
    print(f"Wrote {rd.report(run, run.path / 'report.html')}")
