"""What simulations gave, as it travels from a worker to the journal."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from retrodict.arrays import Floats, Ints
from retrodict.errors import listing

FailureKind = Literal["error", "non-finite", "crash", "timeout"]

_NON_FINITE, _ALL = "NaN or infinity in ", "every summary"
_NAMES_SHOWN = 3


class Failure(NamedTuple):
    status: FailureKind
    message: str
    traceback: str = ""

    @classmethod
    def of_non_finite(cls, names: Sequence[str], among: int) -> "Failure":
        is_all = len(names) == among > _NAMES_SHOWN
        return cls("non-finite", _NON_FINITE + (_ALL if is_all else listing(names, _NAMES_SHOWN)))

    def is_only_outside(self, names: Collection[str]) -> bool:
        """Whether it is a NaN or infinity in other summaries, as far as its message names them."""
        if not self.message.startswith(_NON_FINITE) or self.message == _NON_FINITE + _ALL:
            return False
        listed = re.sub(r" and [\d,]+ more$", "", self.message.removeprefix(_NON_FINITE))
        return not any(f", {name}, " in f", {listed}, " for name in names)


class RawOutput(NamedTuple):
    layout: str  # JSON
    values: Floats


@dataclass
class Outcomes:
    """Simulations with consecutive ids. A failed one has NaN for its summaries."""

    first_id: int
    summaries: Floats
    failures: dict[int, Failure] = field(default_factory=dict)  # by id
    outputs: dict[int, RawOutput] = field(default_factory=dict)  # by id
    seconds: float = 0.0
    ignored: set[str] = field(default_factory=set)  # summaries that the data lack

    def __len__(self) -> int:
        return len(self.summaries)

    @property
    def ids(self) -> Ints:
        return np.arange(self.first_id, self.first_id + len(self))

    def part(self, first_id: int, stop_id: int) -> "Outcomes":
        ids = range(first_id, stop_id)
        return Outcomes(
            first_id,
            self.summaries[first_id - self.first_id : stop_id - self.first_id],
            {i: failure for i, failure in self.failures.items() if i in ids},
            {i: output for i, output in self.outputs.items() if i in ids},
            self.seconds * len(ids) / max(len(self), 1),
            self.ignored,
        )
