"""Whether the simulator's noise follows the seed that each simulation is given."""

from collections.abc import Iterator

import numpy as np

from retrodict.results.findings import Finding
from retrodict.results.run import Run

_MOST_ROWS = 5000
_LEAST_REPEATS = 10


def findings(run: Run) -> Iterator[Finding]:
    problem = run.manifest.problem
    # Only programs say whether they are seeded.
    is_seeded = problem["simulator"].get("seeded")
    if (is_seeded or problem["replicates"] > 1) and (repeats := _identical_repeats(run)):
        cure = (
            "Have it draw from its `rng`"
            if is_seeded is None
            else "Pass it {seed}, and have it seed its generator with that and nothing else"
        )
        yield Finding(
            "seed_ignored",
            f"All {repeats:,} simulations that repeated another's parameters with a new seed gave "
            "the same summaries, so the simulator ignores its seed. If the model is random, every "
            f"simulation has the same noise and the posterior is too narrow. {cure}.",
        )
    elif is_seeded is False:
        yield Finding(
            "no_seed",
            "The program is never given {seed}, which is right if it is deterministic. If it is "
            "random, pass it: a fixed seed or the clock gives simulations the same noise, and the "
            "posterior is then too narrow.",
            "note",
        )


def _identical_repeats(run: Run) -> int:
    """How many simulations repeat another's parameters, if all of them repeat its summaries."""
    first_seen: dict[tuple[object, ...], bytes] = {}
    repeats, replicates = 0, run.manifest.problem["replicates"]
    for index in range(run.manifest.unchanged_from, len(run.journal.records)):
        columns = run.journal.parameters(index).values()
        for outcomes in run.journal.outcomes(index):
            for row in np.flatnonzero(np.isfinite(outcomes.summaries).all(axis=1))[:_MOST_ROWS]:
                point = (
                    outcomes.first_id + row - run.journal.records[index].first_id
                ) // replicates
                parameters = tuple(column[point] for column in columns)
                summaries = outcomes.summaries[row].tobytes()
                repeats += parameters in first_seen
                if first_seen.setdefault(parameters, summaries) != summaries:
                    return 0
            if repeats + len(first_seen) >= _MOST_ROWS:
                return repeats if repeats >= _LEAST_REPEATS else 0
    return repeats if repeats >= _LEAST_REPEATS else 0
