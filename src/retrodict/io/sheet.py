"""Rows of cells, as every format gives them, with nothing yet assumed about what they mean."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from retrodict.errors import ProblemError
from retrodict.io.dates import looks_like_date
from retrodict.io.numbers import looks_like_number

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "missing", "#n/a", "<na>", ".", "-", "–", "?"}
)

# An empty cell is "".
Cell: TypeAlias = str | float | datetime


class Unreadable(ProblemError):
    """`cause` is the message without its advice on the settings, which only `read_data` has."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".rstrip())
        self.cause = cause


class Row(NamedTuple):
    number: int
    # Up to the last one that is not empty.
    cells: list[Cell]
    # How many were written, empty ones included. A blank line has none.
    fields: int

    @classmethod
    def of(cls, number: int, values: Iterable[Any]) -> "Row":
        cells = [value.strip() if isinstance(value, str) else _cell(value) for value in values]
        fields = len(cells)
        while cells and cells[-1] == "":
            cells.pop()
        return cls(number, cells, fields)

    def at(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def texts(self) -> list[str]:
        return [as_text(cell) for cell in self.cells if cell != ""]


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[Row]
    row_word: str = "row"
    separator: str | None = None
    # Whether its format makes 1.234 a little over one, so long as no number has a comma.
    presumes_point: bool = False
    # The words for a missing value, in small letters.
    missing: frozenset[str] = MISSING

    def place(self, row: Row) -> str:
        return f"{self.name}, {self.row_word} {row.number}"

    def is_missing(self, cell: Cell) -> bool:
        if isinstance(cell, str):
            return cell.casefold() in self.missing
        return isinstance(cell, float) and math.isnan(cell)

    def has_values(self, row: Row) -> bool:
        """Whether a row has a number or a date, or else nothing but missing values."""
        return any(map(is_value, row.cells)) or all(map(self.is_missing, row.cells))


@lru_cache(4096)  # a program prints the same names and times in every simulation
def is_value(cell: Cell) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def as_text(cell: Cell) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


def _cell(value: Any) -> Cell:
    if isinstance(value, float | datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    return "" if value is None else str(value)
