"""One generation of ABC-SMC: choose a tolerance and a proposal, then simulate until it is full."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from retrodict.arrays import Floats
from retrodict.methods.context import Context
from retrodict.methods.smc.kernels import Kernel
from retrodict.methods.smc.particles import (
    Particles,
    as_draws,
    join,
    no_particles,
    roughly_pooled_weights,
    select,
    tolerance_holding,
)
from retrodict.methods.smc.regions import Region, distances_in, within_all
from retrodict.methods.tolerance import fit_units
from retrodict.problem.distances import Distance
from retrodict.problem.proposal import Points, Proposal, sobol_design
from retrodict.stats.weights import effective_size, normalise, weighted_quantile
from retrodict.store.journal import Batch

# A few draws from the prior bound every weight by the inverse of their share (Hesterberg 1995).
_PRIOR_SHARE = 0.02


@dataclass(frozen=True)
class Plan:
    distance: Distance
    population: int
    kernel: Kernel
    epsilons: Sequence[float] | None
    quantile: float | None
    min_epsilon: float


class Generation(TypedDict):
    number: int
    proposal: dict[str, Any]
    first_batch: int
    points: int
    discarded: int
    accepted: int


class State(TypedDict):
    # Particles within all regions before the last, and near enough to be of use in the last.
    particles: Particles
    regions: list[Region]
    # The statistics of the complete generations, and the generation under way if there is one.
    history: list[dict[str, float]]
    current: Generation | None
    previous_first_batch: int
    sobol_scrambling: int


def before_the_first(context: Context) -> State:
    return State(
        particles=no_particles(context.prior.dimension, len(context.target.values)),
        regions=[],
        history=[],
        current=None,
        previous_first_batch=context.next_batch,
        sobol_scrambling=int(context.rng.integers(2**63)),
    )


def advance(plan: Plan, state: State, context: Context) -> State:
    """Simulate one batch, beginning a generation before it or ending one after it as needed."""
    state = _begin(plan, state, context) if state["current"] is None else state.copy()
    current = state["current"]
    assert current is not None
    epsilon = state["regions"][-1]["epsilon"] if state["regions"] else _first_tolerance(plan)
    context.status = {"tolerance": epsilon}
    if current["points"]:
        context.status["acceptance"] = current["accepted"] / current["points"]

    first_point = context.used
    batch = context.simulate(_propose(plan, state, current, context))
    if not state["regions"]:
        units = fit_units(plan.distance, [batch], context.target)
        state["regions"] = (
            [] if units is None else [Region(units=units, factor=1.0, epsilon=epsilon)]
        )
    if state["regions"]:
        state["particles"] = _absorb(plan, state, batch, first_point, context)

    particles = state["particles"]
    is_accepted = (particles["generation"] == current["number"]) & (
        particles["distance"] <= epsilon
    )
    state["current"] = current = current.copy()
    current["points"] += len(batch.z)
    current["discarded"] += batch.points.discarded
    current["accepted"] = int(is_accepted.sum())
    if current["accepted"] < plan.population:
        return state

    state["particles"] = select(particles, particles["distance"] <= epsilon)
    row = statistics(state["particles"], current, epsilon)
    context.end_stage(row, as_draws(select(particles, is_accepted)))
    state["history"], state["current"] = [*state["history"], row], None
    state["previous_first_batch"] = current["first_batch"]
    return state


def statistics(particles: Particles, generation: Generation, epsilon: float) -> dict[str, float]:
    """The row of `run.stages`, which counts the generation's own particles and no recycled ones."""
    own = particles["generation"] == generation["number"]
    accepted = int(own.sum())
    ess = effective_size(normalise(particles["log_weight"][own])) if accepted else 0.0
    return {
        "epsilon": epsilon,
        "max_distance": float(particles["distance"][own].max()) if accepted else math.nan,
        "accepted": accepted,
        "acceptance_rate": accepted / generation["points"],
        "ess": ess,
        "ess_fraction": ess / accepted if accepted else math.nan,
    }


def _first_tolerance(plan: Plan) -> float:
    return max(plan.epsilons[0], plan.min_epsilon) if plan.epsilons else math.inf


def _begin(plan: Plan, state: State, context: Context) -> State:
    state, number, proposal = state.copy(), len(state["history"]) + 1, Proposal()
    if number > 1:
        region, distances = _refit(plan, state, context)
        state["particles"] = particles = state["particles"] | {"distance": distances}
        last = select(particles, particles["generation"] == number - 1)
        region["epsilon"] = _next_tolerance(plan, last, state["history"][-1]["epsilon"])
        # Under a fixed distance the new region is the intersection of them all.
        state["regions"] = [*state["regions"][None if plan.distance.adapts else -1 :], region]
        parents, weights = _parents(particles, plan.population, region["epsilon"])
        proposal = Proposal(plan.kernel.proposal(parents, weights, number), _PRIOR_SHARE)
    state["current"] = Generation(
        number=number,
        proposal=proposal.as_arrays(),
        first_batch=context.next_batch,
        points=0,
        discarded=0,
        accepted=0,
    )
    return state


def _refit(plan: Plan, state: State, context: Context) -> tuple[Region, Floats]:
    """The next region's units, from all of the last generation's simulations (Prangle 2017),
    and the particles' distances in them.
    """
    region, particles = state["regions"][-1].copy(), state["particles"]
    if not plan.distance.adapts:
        return region, particles["distance"]
    batches = context.batches(state["previous_first_batch"])
    region["units"] = fit_units(plan.distance, batches, context.target) or region["units"]
    distances = plan.distance.measure(particles["summaries"], context.target, region["units"])
    is_comparable = region["epsilon"] < math.inf and 0 < distances.max() < math.inf
    region["factor"] = (
        float(particles["distance"].max() / distances.max()) if is_comparable else 1.0
    )
    return region, region["factor"] * distances


def _next_tolerance(plan: Plan, last: Particles, previous: float) -> float:
    if plan.epsilons:
        return max(next(e for e in plan.epsilons if e < previous), plan.min_epsilon)
    assert plan.quantile is not None
    distances = last["distance"]
    epsilon = float(weighted_quantile(distances, normalise(last["log_weight"]), plan.quantile))
    largest = min(distances.max(), previous) * (1 - 1e-12)
    if epsilon >= largest:
        # Counts tie. Step to the next distance seen or, with none, look for any smaller one.
        smaller = distances[distances < largest]
        epsilon = float(smaller.max() if len(smaller) else largest * (1 - 1e-9))
    return max(epsilon, plan.min_epsilon)


def _parents(particles: Particles, population: int, epsilon: float) -> tuple[Floats, Floats]:
    """The particles of any generation that meet the new tolerance, or the nearest if few do."""
    fewest = max(population // 4, 10 * particles["z"].shape[1])
    reach = tolerance_holding(fewest, particles["distance"], epsilon)
    parents = select(particles, particles["distance"] <= reach)
    # One huge weight must not shrink the proposal on to its particle (Ionides 2008).
    weights = np.minimum(roughly_pooled_weights(parents), len(parents["z"]) ** -0.5)
    return parents["z"], weights / weights.sum()


def _propose(plan: Plan, state: State, current: Generation, context: Context) -> Points:
    if current["points"]:
        missing = max(plan.population - current["accepted"], 1)
        rate = (current["accepted"] + 1) / (current["points"] + 1)
        size = min((missing + math.sqrt(missing)) / rate, 4 * current["points"])
    else:
        # The last generation's rate is no guide: a new proposal can be a hundred times better.
        size = plan.population
    n = min(math.ceil(size), context.largest_batch)
    if current["number"] > 1:
        return Proposal.from_arrays(current["proposal"]).draw(context.prior, n, context.rng)
    skip = current["points"] + current["discarded"]
    return sobol_design(context.prior, n, state["sobol_scrambling"], skip)


def _absorb(
    plan: Plan, state: State, batch: Batch, first_point: int, context: Context
) -> Particles:
    """Add the batch's points that meet the tolerance, and those that a cut-short run would need."""
    *earlier, region = state["regions"]
    particles, target = state["particles"], context.target
    rows = np.flatnonzero(batch.ok)
    distances = distances_in(region, plan.distance, batch.summaries[rows], target)
    reach = tolerance_holding(plan.population, particles["distance"], region["epsilon"])
    near = np.isfinite(distances) & ((distances <= reach) | (len(particles["z"]) < plan.population))
    if plan.distance.adapts:
        near[near] = within_all(earlier, plan.distance, batch.summaries[rows[near]], target)
    elif earlier:
        near &= distances <= earlier[-1]["epsilon"]
    reach = tolerance_holding(
        plan.population, np.concatenate([particles["distance"], distances[near]]), region["epsilon"]
    )
    near &= distances <= reach
    rows = rows[near]
    assert batch.points.proposal is not None
    arrivals = {
        "z": batch.z[rows],
        "summaries": batch.summaries[rows],
        "distance": distances[near],
        "log_weight": batch.points.proposal.log_weights(batch.z[rows]),
        "generation": np.full(len(rows), len(state["history"]) + 1),
        "batch": np.full(len(rows), batch.index),
        "point": first_point + rows,
    }
    return join(select(particles, particles["distance"] <= reach), arrivals)
