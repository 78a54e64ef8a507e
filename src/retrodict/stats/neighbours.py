"""Distances between points, and classifying a point by its nearest neighbours."""

import numpy as np

from retrodict.arrays import Floats, Mask


def squared_distances(first: Floats, second: Floats) -> Floats:
    """As SciPy's cdist, whose import would take longer than a small run."""
    gaps = (-2 * first) @ second.T
    gaps += np.square(first).sum(axis=1)[:, None]
    gaps += np.square(second).sum(axis=1)
    return np.asarray(gaps)


class NeighbourVote:
    """The chance of an event, from the nearest points and a small share of its overall rate.

    `criterion` is the loss in log likelihood when each point is left out.
    """

    def __init__(self, x: Floats, happened: Mask) -> None:
        from scipy.spatial import KDTree

        self._tree, self._happened = KDTree(x), happened
        votes = happened[self._tree.query(x, [2, 3])[1].clip(max=len(x) - 1)].mean(axis=1)
        losses = {
            share: -np.log(np.abs(self._chance(votes, share) - ~happened)).sum()
            for share in (0.001, 0.003, 0.01, 0.03)
        }
        self._share, self.criterion = min(losses.items(), key=lambda pair: pair[1])

    def log_chance(self, x: Floats) -> Floats:
        votes = self._happened[self._tree.query(np.nan_to_num(x), 2)[1]].mean(axis=1)
        return np.asarray(np.log(self._chance(votes, self._share)))

    def _chance(self, votes: Floats, share: float) -> Floats:
        return np.asarray((1 - share) * votes + share * self._happened.mean())
