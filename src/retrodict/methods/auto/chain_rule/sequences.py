"""Which columns of the summaries form a series, a sample or a table of rows."""

from dataclasses import dataclass, replace

import numpy as np

from retrodict.arrays import Floats, Ints
from retrodict.problem.layout import DataArray
from retrodict.problem.target import Target

_SHORTEST, _MOST_CHANNELS = 12, 16
# The regression emulator's cost grows with the cube of its summaries.
MOST_SCALARS = 1000


@dataclass(frozen=True)
class Sequence:
    """Rows of one or more channels.

    Attributes:
        columns: each cell's position among the summaries, as (rows, channels); -1 at a gap.
        places: where each row lies: its time, or its indices in an array that was flattened.
        size_column: the summary that holds a simulation's number of items, if that varies.
        items: the item that each row belongs to.
    """

    columns: Ints
    places: Floats
    size_column: int | None
    items: Ints


def sequences_in(target: Target) -> tuple[list[Sequence], Ints]:
    """The sequences, and the columns that are in none. Arrays of one length share a sequence."""
    by_form: dict[tuple[object, ...], Sequence] = {}
    for sequence in filter(None, map(_as_sequence, target.arrays)):
        form = (sequence.places.shape, sequence.size_column)
        if (earlier := by_form.get(form)) is not None:
            sequence = replace(earlier, columns=np.hstack([earlier.columns, sequence.columns]))
        by_form[form] = sequence
    sequences = [
        s if s.columns.shape[1] <= _MOST_CHANNELS else _joined(s) for s in by_form.values()
    ]
    rest = np.arange(len(target.values))
    for sequence in sequences:
        rest = np.setdiff1d(rest, sequence.columns)
    if len(rest) > MOST_SCALARS:
        sizes = [a.size_column for a in target.arrays if a.size_column is not None]
        others = np.setdiff1d(rest, sizes)
        sequences.append(_flattened(others[:, None], None))
        rest = np.setdiff1d(rest, others)
    return sequences, rest


def _as_sequence(array: DataArray) -> Sequence | None:
    varies = array.size_column is not None
    if (array.columns >= 0).sum() < _SHORTEST and not varies:
        return None
    columns, times = array.columns.reshape(len(array.columns), -1), array.times
    if len(columns) < min(columns.shape[1], _SHORTEST) and not varies:
        columns, times = columns.T, None
    rows = np.arange(len(columns))
    if (len(columns) < _SHORTEST and not varies) or columns.shape[1] > _MOST_CHANNELS:
        return _flattened(columns, array.size_column)
    places = rows if times is None else times - times.min()
    return Sequence(columns, places[:, None].astype(float), array.size_column, rows)


def _flattened(columns: Ints, size_column: int | None) -> Sequence:
    indices = np.indices(columns.shape).reshape(2, -1)
    return Sequence(columns.reshape(-1, 1), indices.T.astype(float), size_column, indices[0])


def _joined(sequence: Sequence) -> Sequence:
    """Many channels, such as a series for each subject, one after another."""
    places = np.indices(sequence.columns.T.shape).reshape(2, -1).T.astype(float)
    items = np.tile(sequence.items, sequence.columns.shape[1])
    return Sequence(sequence.columns.T.reshape(-1, 1), places, sequence.size_column, items)
