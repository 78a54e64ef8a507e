"""Setting aside simulations of another kind than the data, such as epidemics that died out.

For any set A of summaries that holds the data, p(data | θ) = P(A | θ) p(data | θ, A). Where A
ends in a gap, the second factor is far simpler than the whole, and the first is a classifier's.
"""

import numpy as np
from scipy.linalg import eigh

from retrodict.arrays import Floats, Mask

_COMMON_ENOUGH = 0.15
# Of one Gaussian group, 31% would lie in the gap, and of a uniform one 25%.
_MOST_IN_A_GAP = 0.17


def exact_matches(summaries: Floats, observed: Floats, least: int) -> Mask | None:
    """The rows that equal the data, if they are so common that no density is needed."""
    same = np.asarray(np.isclose(summaries, observed, rtol=1e-12, atol=0).all(axis=1))
    return same if same.sum() >= max(least, _COMMON_ENOUGH * len(same)) else None


def same_side(y: Floats, least: int) -> Mask | None:
    """The rows on the data's side of the clearest gap in features that are zero at the data."""
    sample = y[:2000]
    m = y.shape[1]
    axes = eigh(np.atleast_2d(np.cov(sample.T)), subset_by_index=(max(m - 3, 0), m - 1))[1]
    best, emptiest = None, _MOST_IN_A_GAP
    for values in (*(y @ axes).T, *(y.T if m <= 24 else ())):
        middle, half_width = _two_means(values[: len(sample)])
        side = (values > middle) == (middle < 0)
        in_gap = np.sum(np.abs(values - middle) < half_width) / len(y)
        beyond = 1 - side.mean()
        is_fair = side.sum() >= max(least, _COMMON_ENOUGH * len(y)) and beyond > 0.02 + 3 / len(y)
        if is_fair and abs(middle) > half_width and in_gap < min(emptiest, beyond / 2):
            best, emptiest = side, in_gap
    return best


def nearer_half(y: Floats, rng: np.random.Generator) -> Mask:
    """About half of the rows, drawn by a Gaussian kernel: a hard edge would truncate the rest."""
    squares = np.square(y).sum(axis=1)
    for bandwidth in squares.max() * 0.8 ** np.arange(100):
        chances = np.exp(-squares / bandwidth)
        if chances.mean() < 0.55:
            break
    return np.asarray(rng.random(len(y)) < chances)


def _two_means(values: Floats) -> tuple[float, float]:
    """The centre and half-width of the middle half between the best two groups' means."""
    ordered, n = np.sort(values), len(values)
    counts, sums = np.arange(1, n), np.cumsum(ordered)
    lower, upper = sums[:-1] / counts, (sums[-1] - sums[:-1]) / (n - counts)
    cut = np.argmax(counts * (n - counts) * (upper - lower) ** 2)
    return float(lower[cut] + upper[cut]) / 2, float(upper[cut] - lower[cut]) / 4
