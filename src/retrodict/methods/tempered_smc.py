"""`rd.TemperedSMC`: from the prior to prior × kernel, through prior × kernel^β."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np
from scipy.special import chdtri

from retrodict.arrays import Floats
from retrodict.errors import ProblemError, SettingsError, number_within, one_of, whole_number
from retrodict.methods.base import BUDGET_SPENT, Estimate, Method, Stop, require_enough_particles
from retrodict.methods.context import Context
from retrodict.methods.metropolis import tempering
from retrodict.methods.metropolis.convergence import chains_disagree, convergence
from retrodict.methods.metropolis.moves import MOVES
from retrodict.methods.metropolis.nearness import SoftKernel, prior_batch
from retrodict.methods.metropolis.tempering import Population
from retrodict.methods.tolerance import fit_units, nothing_to_accept, tolerance_not_reached
from retrodict.problem.definition import Problem
from retrodict.problem.distances import Distance, Euclidean, Manhattan, Units
from retrodict.results.findings import Finding
from retrodict.results.posterior import Draws
from retrodict.stats.weights import log_sum_exp

_POWERS = {"gaussian": 2, "laplace": 1}
# The correlation with a stage's start that its moves may leave: little in the last stage.
_MEMORY, _LAST_MEMORY = 0.5, 0.1
_POINTS_PER_PARTICLE = 120
_COLLAPSED_BELOW = 0.15
_CURE = "Raise epsilon, leave out summaries that add only noise, or raise population and max_moves."


class State(TypedDict):
    population: Population
    # The ε of the first call. Scores and levels stay in its terms when a later call lowers it.
    epsilon: Floats
    units: Units | None
    stages: int
    least_ess_fraction: float


@dataclass(frozen=True)
class TemperedSMC(Method[State]):
    """ABC with a soft kernel, by tempered sequential Monte Carlo (Del Moral et al. 2006).

    The kernel is exp(−ρ²/2) or exp(−ρ). Without a `distance` in the problem it is a product over
    the summaries, with ρ = |simulated − observed| / ε for each. With one, ρ = distance / ε, and a
    distance that has scales to fit gets them once, from the prior's simulations.

    Args:
        epsilon: a number; or, without a `distance`, one for each summary, in a list or by name.
            `rd.bootstrap_sd` gives a natural unit. A later call may lower it by a common factor.
        population: particles in each chain. By default a 120th of the budget, over the chains.
        kernel: "gaussian" or "laplace".
        chains: independent populations, whose agreement is checked.
        threshold: the share of the effective sample size that each rise in β keeps.
        moves: "independent" Metropolis from a fitted mixture, or "random_walk".
        max_moves: the most in a stage. It ends sooner once the particles have mixed.
        max_stages: stop after so many.
    """

    epsilon: Any
    population: int | None = None
    kernel: str = "gaussian"
    chains: int = 2
    threshold: float = 0.5
    moves: str = "independent"
    max_moves: int = 100
    max_stages: int | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.epsilon, "__len__") or isinstance(self.epsilon, str):
            self._set("epsilon", number_within("epsilon", self.epsilon))
        for name in ("population", "chains", "max_moves", "max_stages"):
            if getattr(self, name) is not None or name in ("chains", "max_moves"):
                self._set(name, whole_number(name, getattr(self, name)))
        self._set("threshold", number_within("threshold", self.threshold, 0, 1))
        one_of("kernel", self.kernel, _POWERS)
        one_of("moves", self.moves, MOVES)

    def settle(self, problem: Problem, points: int, previous: Self | None) -> Self:
        dimension = problem.joint_prior.dimension
        by_default = min(
            max(points // (_POINTS_PER_PARTICLE * self.chains), 50, 15 * dimension), 5000
        )
        by_default = min(by_default, points // (4 * self.chains))
        population = self.population or (previous and previous.population) or by_default
        setting = "population" if self.population else "The budget"
        require_enough_particles(setting, population, max(dimension, 3))
        if 2 * population * self.chains > points:
            raise SettingsError(
                f"{self.chains} chains of {population:,} particles need at least "
                f"{2 * population * self.chains:,} points, and usually 50 times as many, but the "
                f"budget has {points:,}. Raise the budget or lower the population."
            )
        settled = replace(self, epsilon=self._by_summary(problem), population=population)
        if previous:
            settled.refuse_changes(previous, "population", "kernel", "chains")
            is_alike = np.shape(settled.epsilon) == np.shape(previous.epsilon)
            ratios = np.divide(settled.epsilon, previous.epsilon) if is_alike else np.inf
            if np.max(ratios) > 1 + 1e-9 or np.ptp(ratios) > 1e-9:
                raise SettingsError(
                    "A run can go on only to a lower epsilon, by the same factor for every "
                    "summary. Choose another `out`, or see run.posterior_at for wider kernels."
                )
        return settled

    def _by_summary(self, problem: Problem) -> Any:
        if isinstance(self.epsilon, float):
            return self.epsilon
        if problem.distance is not None:
            raise SettingsError(
                "With a distance in the problem, the kernel is on that distance, so epsilon must "
                "be one number. For one epsilon to each summary, leave the distance out."
            )
        try:
            epsilons = Euclidean(self.epsilon).settings(problem.target)["scale"]
        except ProblemError as error:
            raise SettingsError(str(error).replace("scale", "epsilon", 1)) from None
        return tuple(number_within("Each epsilon", epsilon) for epsilon in epsilons)

    def start(self, context: Context) -> State:
        assert self.population is not None
        return State(
            population=tempering.empty_population(self.population, self.chains, 0.0),
            epsilon=np.array(self.epsilon, float),
            units=None,
            stages=0,
            least_ess_fraction=1.0,
        )

    def stop(self, state: State, context: Context) -> Stop | None:
        population = state["population"]
        if population["stage"] is None and self._beta(state) >= 1:
            return Stop("epsilon", "the kernel asked for was reached")
        if self.max_stages is not None and state["stages"] >= self.max_stages:
            return Stop("max_stages", f"{state['stages']} stages are complete")
        cost = 1 if tempering.missing(population) else population["size"]
        return BUDGET_SPENT if context.remaining < cost else None

    def step(self, state: State, context: Context) -> State:
        state, population = state.copy(), state["population"]
        if tempering.missing(population):
            batch = prior_batch(population, context)
            if state["units"] is None:
                state["units"] = fit_units(self._distance(state, context), [batch], context.target)
            arrivals = self._kernel(state, context).read(batch, {}, context)
            return state | {"population": tempering.admit(population, arrivals)}

        kernel = self._kernel(state, context)
        if population["stage"] is None:
            level = tempering.next_power(population, self._goal(state), self.threshold)
            state["population"] = population = tempering.climb(
                population, kernel, level, context.rng
            )
        context.status = {"beta": self._beta(state)}
        population = tempering.move(population, kernel, context, walks=self.moves == "random_walk")
        memory = _LAST_MEMORY if self._beta(state) >= 1 else _MEMORY
        if tempering.has_mixed(population, memory, self.max_moves):
            fraction = tempering.statistics(population)["ess_fraction"]
            state["least_ess_fraction"] = min(state["least_ess_fraction"], fraction)
            state["stages"] += 1
            population = tempering.end_stage(population, self._row(state), context)
        return state | {"population": population}

    def conclude(self, state: State, context: Context) -> Estimate:
        population, row = state["population"], self._row(state)
        if not (walkers := population["walkers"]):
            raise nothing_to_accept()
        row |= tempering.statistics(population)
        n, ess, findings = len(walkers["z"]), row["ess"], []
        labels = {"point": walkers["point"]}
        details: dict[str, Any] = {"log_evidence": population["log_evidence"]}
        if self._beta(state) < 1:
            wanted = self.epsilon if isinstance(self.epsilon, float) else 1.0
            findings.append(tolerance_not_reached(wanted, row["epsilon"]))
        if (fraction := min(state["least_ess_fraction"], row["ess_fraction"])) < _COLLAPSED_BELOW:
            findings.append(_collapsed(fraction, row))
        if not tempering.missing(population):
            labels["chain"] = np.arange(n) * self.chains // n
        if "chain" in labels and self.chains > 1:
            judged = convergence(walkers["z"], self.chains, context.prior)
            details["r_hat"], excess = (
                judged.r_hat,
                _excess_variance(walkers["z"], self.chains, ess),
            )
            if judged.disputed or excess > 1:
                names = judged.disputed or [max(judged.r_hat, key=judged.r_hat.__getitem__)]
                findings.append(chains_disagree(judged.r_hat, names, _CURE))
            ess = max(ess / excess, 1.0)
        is_open = population["stage"] is not None or not state["stages"]
        draws = Draws(walkers["z"], np.ones(n), ess, labels)
        return Estimate(draws, row["epsilon"], findings, row if is_open else None, details)

    def _distance(self, state: State, context: Context) -> Distance:
        product = Euclidean if self.kernel == "gaussian" else Manhattan
        return context.problem.distance or product(
            state["epsilon"] if state["epsilon"].ndim else None
        )

    def _kernel(self, state: State, context: Context) -> SoftKernel:
        epsilon = 1.0 if state["epsilon"].ndim else float(state["epsilon"])
        distance, units = self._distance(state, context), state["units"] or {}
        return SoftKernel(distance, units, context.target, epsilon, _POWERS[self.kernel])

    def _goal(self, state: State) -> float:
        return float(np.max(state["epsilon"] / self.epsilon) ** _POWERS[self.kernel])

    def _beta(self, state: State) -> float:
        return state["population"]["level"] / self._goal(state)

    def _row(self, state: State) -> dict[str, Any]:
        """Where ε is one for each summary, the tolerance is a multiple of those."""
        beta, evidences = self._beta(state), state["population"]["log_evidence"]
        epsilon = self.epsilon if isinstance(self.epsilon, float) else 1.0
        return {
            "beta": beta,
            "epsilon": epsilon / beta ** (1 / _POWERS[self.kernel]) if beta else math.inf,
            "log_evidence": float(log_sum_exp(evidences)) - math.log(len(evidences)),
        }


def _excess_variance(z: Floats, chains: int, ess: float) -> float:
    """How many times more the chains' means vary than `ess` implies; 1 if chance explains it."""
    between = z.reshape(chains, -1, z.shape[1]).mean(axis=1).var(axis=0)
    chi_square = ess * float(np.max(between / np.maximum(z.var(axis=0), 1e-300)))
    return chi_square / (chains - 1) if chi_square > chdtri(chains - 1, 2e-4 / z.shape[1]) else 1.0


def _collapsed(fraction: float, row: dict[str, Any]) -> Finding:
    return Finding(
        "particles_collapsed",
        f"The particles collapsed into copies of a few: at the worst stage they were worth "
        f"{fraction:.1%} of their number, and {row['distinct']:,} are distinct at the end. Too few "
        f"moves were accepted, so the posterior may be too narrow or misplaced. {_CURE}",
    )
