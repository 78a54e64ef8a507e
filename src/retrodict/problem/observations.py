"""A table of observations, which says for itself how simulations are matched with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from retrodict.errors import SettingsError, one_of


@dataclass(frozen=True, repr=False)
class Observations:
    """What `rd.read_data` finds in a table. `to_frame()` shows it.

    A problem that has these as `observed` cuts every simulation down to the same rows and columns,
    before any `summary` is applied to either.
    """

    # NaN where an observation is missing.
    columns: Mapping[str, Sequence[float]]
    # Numbers, datetimes or text that tell the rows apart. Without any, rows match by position.
    index: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    interpolate: str | None = None

    def __post_init__(self) -> None:
        if self.interpolate is not None:
            one_of("interpolate", self.interpolate, ("linear", "previous"))
            if [isinstance(labels[0], str) for labels in self.index.values()] != [False]:
                raise SettingsError("interpolate needs an index of one column of times or dates.")

    def to_frame(self) -> Any:
        """A DataFrame, in order of time if the index is one."""
        import pandas as pd

        frame = pd.DataFrame(self.columns, dtype=float)
        if not self.index:
            return frame
        levels = [pd.Index(labels, name=name) for name, labels in self.index.items()]
        levels = [
            level.astype(int) if level.dtype == float and _is_whole(level) else level
            for level in levels
        ]
        frame.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
        return frame if all(level.dtype.kind == "O" for level in levels) else frame.sort_index()

    def __repr__(self) -> str:
        return repr(self.to_frame())


def _is_whole(numbers: Any) -> bool:
    return bool(((numbers % 1 == 0) & (abs(numbers) < 2**53)).all())
