"""CPU time for one stochastic simulation: `rd.Reactions` beside rebop, on the same networks."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import rebop

import retrodict as rd
from benchmarks.records import Records, figure, markdown

RECORDS, ROUNDS, SECONDS_A_ROUND, SECONDS_A_RUN = 50, 7, 0.05, 2

# Reactions as (rebop's rate constant, reactants, products), initial counts, and the end time.
NETWORKS = {
    "SIR, 1,000 people": ([(1e-4, "S I", "I I"), (0.01, "I", "R")], {"S": 990, "I": 10}, 250),
    "Lotka-Volterra": (
        [(0.5, "X", "X X"), (0.0025, "X Y", "Y Y"), (0.3, "Y", "")],
        {"X": 120, "Y": 200},
        20,
    ),
    "Gene expression and dimers": (
        [(25, "G", "G M"), (100, "M", "M P"), (0.001, "P P", "D"), (0.1, "M", ""), (1, "P", "")],
        {"G": 1},
        5,
    ),
    "Ring of 30 species": (
        [(1, f"A{i}", f"A{(i + 1) % 30}") for i in range(30)],
        {"A0": 1000},
        10,
    ),
}


def simulators(
    reactions: Any, initial: Any, end: float
) -> tuple[rd.Problem, dict[str, Callable[[], Any]]]:
    peer, rates = rebop.Gillespie(), {}
    for rate, reactants, products in reactions:
        peer.add_reaction(rate, reactants.split(), products.split())
        # rebop counts the ordered pairs of two like molecules, and we count each pair once.
        orders = 2 if len(set(reactants.split())) < len(reactants.split()) else 1
        rates[f"{reactants.replace(' ', '+')} -> {products.replace(' ', '+')}"] = rate * orders
    params = {f"k{j}": float(rate) for j, rate in enumerate(rates.values())}
    times = np.linspace(0, end, RECORDS + 1)
    ours = rd.Reactions(dict(zip(rates, params, strict=True)), initial, times)
    rng, seeds = np.random.Generator(np.random.Philox(1)), iter(range(10**9))
    peer.gillespie.set_init(initial)
    prior = params | {"k0": rd.Uniform(params["k0"], params["k0"] * (1 + 1e-9))}
    return rd.Problem(prior, ours, ours(params, rng)), {
        "rd.Reactions": lambda: ours(params, rng),
        # Its Rust solver alone, without the xarray Dataset that its public call builds.
        "rebop's core": lambda: peer.gillespie.run(end, RECORDS, params={}, seed=next(seeds))[1],
        "rebop": lambda: peer.run(initial, end, RECORDS, rng=rng),
    }


def microseconds_in_a_run(problem: rd.Problem, budget: int) -> float:
    """All that a calibration costs, its journal and distances included, for each simulation."""
    for size in (100, budget):  # the first compiles
        start = time.process_time()
        rd.calibrate(problem, rd.Rejection(), budget=size, out=False, workers=1, progress=False)
    return 1e6 * (time.process_time() - start) / budget


def main() -> None:
    records, lines = Records("gillespie"), []
    for title, (reactions, initial, end) in NETWORKS.items():
        problem, tools = simulators(reactions, initial, end)
        watched = reactions[1][2].split()[-1]
        rounds: dict[str, list[float]] = {name: [] for name in tools}
        finals: dict[str, list[float]] = {name: [] for name in tools}
        for simulate in tools.values():
            simulate()
        for _ in range(ROUNDS):
            for name, simulate in tools.items():
                start, outputs = time.process_time(), []
                while (spent := time.process_time() - start) < SECONDS_A_ROUND:
                    outputs.append(simulate())
                rounds[name].append(1e6 * spent / len(outputs))
                finals[name] += [float(output[watched][-1]) for output in outputs]
        ours, theirs = np.array(finals["rd.Reactions"]), np.array(finals["rebop's core"])
        error = np.sqrt(ours.var() / len(ours) + ours.var() / len(theirs))
        assert abs(ours.mean() - theirs.mean()) < 5 * error, f"the tools disagree on {title}"
        costs = {name: statistics.median(times) for name, times in rounds.items()}
        budget = int(1e6 * SECONDS_A_RUN / costs["rd.Reactions"])
        costs = {"in rd.calibrate": microseconds_in_a_run(problem, budget)} | costs
        records.save(title, "microseconds", costs)
        lines.append([title, *map(figure, costs.values())])
    print(markdown(["Network", *(f"{name}, µs" for name in costs)], lines))


if __name__ == "__main__":
    main()
