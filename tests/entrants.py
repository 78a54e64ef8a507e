"""The methods that tests/methods/test_every_method.py holds to the same hard cases."""

from collections.abc import Callable
from dataclasses import dataclass, field

import retrodict as rd


@dataclass(frozen=True)
class Entrant:
    name: str
    # The method for a problem whose summaries have about this much noise, in their own units.
    make: Callable[[float], object]
    # Enough for a good posterior of three parameters, from a batched simulator.
    budget: int
    # Enough for a rough one of one parameter, in several batches.
    small_budget: int = 4000
    # How far its posteriors may be from the exact ones, in exact sds.
    error: float = 0.35
    # Settings with a tolerance that cannot be reached, and with five particles, where it has such.
    unreachable: object = None
    five_particles: object = None
    # Settings that stop after three stages and after six, where it has such a rule.
    three_then_six: tuple = ()
    # Cases that it refuses, by test name, and a pattern that its error must match.
    refuses: dict = field(default_factory=dict)
    # Cases that it is known to fail, as the manual says, by test name and with the reason.
    misses: dict = field(default_factory=dict)


ENTRANTS = [
    Entrant("Auto", lambda noise: rd.Auto(), budget=1500, small_budget=600, error=0.3),
    Entrant(
        "Rejection",
        lambda noise: rd.Rejection(keep=200),
        budget=200_000,
        unreachable=rd.Rejection(epsilon=1e-12),
        five_particles=rd.Rejection(keep=5),
    ),
    Entrant(
        "SMC",
        lambda noise: rd.SMC(),
        budget=40_000,
        unreachable=rd.SMC(min_epsilon=1e-12),
        five_particles=rd.SMC(population=5),
        three_then_six=(rd.SMC(100, max_generations=3), rd.SMC(100, max_generations=6)),
    ),
    Entrant(
        "TemperedSMC",
        lambda noise: rd.TemperedSMC(0.3 * noise),
        budget=80_000,
        unreachable=rd.TemperedSMC(1e-12),
        five_particles=rd.TemperedSMC(1, population=5),
        three_then_six=tuple(rd.TemperedSMC([0.008, 3], 100, max_stages=n) for n in (3, 6)),
    ),
    Entrant("MCMC", lambda noise: rd.MCMC(), budget=80_000, unreachable=rd.MCMC(1e-12)),
    Entrant(
        "SyntheticLikelihood",
        lambda noise: rd.SyntheticLikelihood(),
        budget=80_000,
        small_budget=5000,
        refuses={"test_a_deterministic_simulator_ends_at_its_solution": "needs noise"},
    ),
    Entrant(
        "NPE",
        lambda noise: rd.NPE(ensemble=1, depth=2),
        budget=6000,
        small_budget=1000,
        misses={"test_a_ridge_is_covered_from_end_to_end": "one round blurs a thin ridge's ends"},
    ),
    Entrant(
        "NPE-rounds", lambda noise: rd.NPE(2, ensemble=2, depth=2), budget=6000, small_budget=1000
    ),
]
