"""Independent jumps are an importance sample of their target, whether they are accepted or not.

Where few are accepted, that sample is worth several times the walkers, and holds no copies.
"""

import numpy as np

from retrodict.methods.metropolis.likelihood import Walkers, stacked
from retrodict.methods.metropolis.moves import Sweep
from retrodict.problem.batching import take_rows
from retrodict.results.posterior import Draws
from retrodict.stats.weights import effective_size, normalise

# Of the weight of a typical draw from the target.
_NEGLIGIBLE = 0.1


def recycle(kept: Walkers, sweep: Sweep, groups: int, rng: np.random.Generator) -> Walkers:
    """Add a sweep's jumps. Light ones are thinned at random and the survivors' weights raised,
    which keeps every mean (Liu, Chen and Wong 1998).
    """
    n = len(sweep.walkers["z"])
    jumps = {name: sweep.pool[name][n:] for name in ("z", "point")}
    jumps |= {"chain": sweep.owners[n:] * groups // n, "log_weight": sweep.log_weights[n:]}
    jumps = stacked([kept, jumps]) if kept else jumps
    jumps = take_rows(jumps, np.isfinite(jumps["log_weight"]))
    if not len(log_weights := jumps["log_weight"]):
        return {}
    weights = np.exp(log_weights - log_weights.max())
    floor = log_weights.max() + np.log(_NEGLIGIBLE * (weights @ weights) / weights.sum())
    survives = log_weights + rng.exponential(size=len(weights)) >= floor
    return take_rows(jumps | {"log_weight": np.maximum(log_weights, floor)}, survives)


def recycled_draws(kept: Walkers) -> Draws:
    kept = take_rows(kept, np.argsort(kept["chain"], kind="stable"))
    weights = normalise(kept["log_weight"])
    labels = {name: kept[name] for name in ("chain", "point")}
    # Kish's size flatters a sample whose heavy weights lie far out, so means' errors count too.
    squares = (kept["z"] - weights @ kept["z"]) ** 2
    sizes = weights @ squares / np.maximum(weights**2 @ squares, 1e-300)
    return Draws(kept["z"], weights, max(min(effective_size(weights), *sizes), 1.0), labels)
