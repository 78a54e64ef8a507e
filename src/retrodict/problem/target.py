"""The observed summaries, as the row of named numbers that simulations are compared with."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from retrodict.arrays import Floats
from retrodict.errors import ProblemError, listing
from retrodict.problem.layout import Layout, layout_of


@dataclass(frozen=True)
class Target:
    layout: Layout
    values: Floats

    @classmethod
    def of(cls, summaries: Any) -> "Target":
        layout = layout_of(summaries)
        if not layout.size:
            raise ProblemError("The observed data are empty.")
        target = cls(layout, layout.flatten(summaries))
        repeated = [name for name, count in Counter(target.names).items() if count > 1]
        if repeated:
            raise ProblemError(f"Two observed summaries are both named {repeated[0]!r}.")
        gaps = np.flatnonzero(~np.isfinite(target.values))
        if len(gaps):
            entries = listing(f"{target.names[i]} is {target.values[i]}" for i in gaps)
            raise ProblemError(
                f"The observed data are not finite: {entries}. To leave an entry out, remove its "
                "key or label from the data (for a Series, .dropna()), or give a `summary` that "
                "drops it from data and simulations alike."
            )
        return target

    @cached_property
    def names(self) -> list[str]:
        return self.layout.names()

    @cached_property
    def groups(self) -> list[tuple[str, slice, tuple[int, ...]]]:
        """The name, columns and shape of each key that holds any numbers."""
        return [group for group in self.layout.groups() if group[1].stop > group[1].start]

    @cached_property
    def places(self) -> dict[str, slice]:
        """The columns that a user means by a summary's name or by a key."""
        singles = {name: slice(i, i + 1) for i, name in enumerate(self.names)}
        return {name: columns for name, columns, _ in self.groups} | singles
