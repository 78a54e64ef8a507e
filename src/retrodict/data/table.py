"""Finding the table in a sheet: its header below any title, and its rows above any footer."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from retrodict.data.dates import looks_like_date
from retrodict.data.files import Cell, Row, Sheet
from retrodict.data.numbers import looks_like_number
from retrodict.errors import ProblemError, suggestion
from retrodict.names import find_name, folded

MISSING = {"", "na", "n/a", "nan", "null", "none", "missing", "#n/a", "<na>", ".", "-", "–", "?"}
_ROWS_SEARCHED = 200
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average|summe|gesamt|somme)\W*", re.I)


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    header: list[str]
    rows: list[Row]
    # What was passed over below the header, which the user should hear of.
    notes: list[str]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(name, []).append(position)
        return positions

    def position(self, name: str) -> int:
        found = find_name(name, self._positions)
        if not found:
            hint = suggestion(name, filter(None, self.header))
            raise ProblemError(f"{self.sheet.name} has no column {name!r}.{hint}")
        if len(self._positions[found]) > 1:
            raise ProblemError(f"{self.sheet.name} has two columns called {found!r}. Rename one.")
        return self._positions[found][0]

    def cells(self, column: int) -> Iterator[tuple[Row, Cell]]:
        return ((row, row.at(column)) for row in self.rows)

    def place(self, row: Row, column: int) -> str:
        return f"{self.sheet.place(row)}, column {self.header[column]!r}"


def is_missing(cell: Cell) -> bool:
    if isinstance(cell, str):
        return cell.casefold() in MISSING
    return isinstance(cell, float) and math.isnan(cell)


def as_text(cell: Cell) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


def find_table(sheet: Sheet, columns: Collection[str], index: Collection[str]) -> Table:
    """The table that has the named columns, if any are named."""
    if not sheet.rows:
        raise ProblemError(f"{sheet.name} is empty.")
    is_json = sheet.rows[0].number == 0
    top = 0 if is_json else _header_position(sheet, [*index, *columns])
    table = Table(sheet, list(map(as_text, sheet.rows[top].cells)), sheet.rows[top + 1 :], [])
    labels = [table.position(name) for name in index]
    for name in columns:
        table.position(name)
    if labels:  # no place and no value make no observation
        table.rows[:] = [row for row in table.rows if not all(map(is_missing, row.cells))]
    if not is_json:
        _trim(table, labels)
    if not table.rows:
        raise ProblemError(f"{sheet.name} has column names, but no rows of data.")
    wide = next((row for row in table.rows if len(row.cells) > len(table.header)), None)
    if wide and sheet.separator:
        raise ProblemError(
            f"{sheet.place(wide)} has {len(wide.cells)} values, but the header (line "
            f"{sheet.rows[top].number}) names {len(table.header)}. Name every column, and put a "
            f"value that contains {sheet.separator!r} in quotation marks."
        )
    return table


def _is_value(cell: Cell) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def _has_values(row: Row) -> bool:
    return any(map(_is_value, row.cells)) or all(map(is_missing, row.cells))


def _filled(row: Row) -> list[Cell]:
    return [cell for cell in row.cells if cell != ""]


def _texts(row: Row) -> list[str]:
    return list(map(as_text, _filled(row)))


def _header_position(sheet: Sheet, names: Collection[str]) -> int:
    rows = sheet.rows[:_ROWS_SEARCHED]
    wanted = set(map(folded, names))
    with_names = [
        i for i, row in enumerate(rows) if wanted and wanted <= set(map(folded, _texts(row)))
    ]
    if with_names:  # "Date, 2024-01-31" above the table has one of the names too
        return max(with_names, key=lambda i: (len(_filled(rows[i])), not _has_values(rows[i])))

    runs = [list(run) for _, run in groupby(range(len(rows)), lambda i: _has_values(rows[i]))]
    # The rows of words that stand above the longest run of values.
    choices = [
        (words, values)
        for words, values in zip(runs, [*runs[1:], []], strict=True)
        if not _has_values(rows[words[0]])
    ]
    words, values = max(choices, key=lambda choice: len(choice[1]), default=([], []))
    above = [row for row in rows[: words[0] if words else 0] if all(map(_is_value, _filled(row)))]
    if not words or (above and not values):
        raise ProblemError(
            f"{sheet.name} has no header. Put a row of column names above the data; if those "
            "names are numbers, list them under `columns`."
        )
    if above:
        raise ProblemError(
            f"{sheet.place(rows[words[0]])} has words in the middle of the data: "
            f"{_texts(rows[words[0]])[0]!r:.60}. Keep one table, with a header and "
            "nothing but values below it."
        )
    width = max(len(_filled(rows[i])) for i in words)
    *rivals, last = [i for i in words if len(_filled(rows[i])) == width]
    if values and width > 1 and rivals and rows[rivals[-1]].number + 1 == rows[last].number:
        if _is_units(rows[last], only_bracketed=True):
            return rivals[-1]
        raise ProblemError(
            f"In {sheet.name}, both {sheet.row_word} {rows[rivals[-1]].number} and "
            f"{sheet.row_word} {rows[last].number} could be the header. Name the `columns`."
        )
    return last if values else [*rivals, last][0]


def _is_units(row: Row, *, only_bracketed: bool = False) -> bool:
    pattern = r"[(\[].*[)\]]" if only_bracketed else r"[(\[].*[)\]]|\D+|[^\W\d]\S*"
    return not _has_values(row) and all(re.fullmatch(pattern, text) for text in _texts(row))


def _trim(table: Table, labels: list[int]) -> None:
    """Leave out a row of units at the top, and totals and remarks at the bottom."""
    rows = table.rows

    def leave_out(position: int, what: str) -> None:
        row = rows.pop(position)
        words = ", ".join(_texts(row))
        table.notes.append(f"{table.sheet.place(row)} is left out as {what}: {words:.60}")

    def is_total(row: Row) -> bool:
        # In an index of words, "total" is a label like any other.
        return any(
            _TOTAL.fullmatch(as_text(cell)) and (i not in labels or _is_value(rows[0].at(i)))
            for i, cell in enumerate(row.cells)
            if not _TOTAL.fullmatch(as_text(rows[0].at(i)))
        )

    def is_remark(row: Row) -> bool:
        # In a single column, "about 5" is a value to be mended.
        return len(_filled(row)) == 1 < len(table.header) and not _has_values(row)

    if len(rows) > 1 and _is_units(rows[0]) and _has_values(rows[1]):
        leave_out(0, "units")
    while len(rows) > 1 and (is_total(rows[-1]) or is_remark(rows[-1])):
        leave_out(-1, "a total" if is_total(rows[-1]) else "a remark")
