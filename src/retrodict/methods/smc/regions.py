"""Acceptance regions. Each lies within all earlier ones, also when the distance is refitted."""

from typing import TypedDict

import numpy as np

from retrodict.arrays import Floats, Mask
from retrodict.problem.distances import Distance, Units
from retrodict.problem.target import Target


class Region(TypedDict):
    units: Units
    # Puts a refitted distance on the scale of the one before, so that tolerances keep falling.
    factor: float
    epsilon: float


def distances_in(region: Region, distance: Distance, summaries: Floats, target: Target) -> Floats:
    return region["factor"] * distance.measure(summaries, target, region["units"])


def within_all(
    regions: list[Region], distance: Distance, summaries: Floats, target: Target
) -> Mask:
    inside = np.ones(len(summaries), bool)
    for region in reversed(regions):
        if region["epsilon"] < np.inf:
            distances = distances_in(region, distance, summaries[inside], target)
            inside[inside] = distances <= region["epsilon"]
    return inside
