"""Reading the JSON or the table that a program prints."""

import csv
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retrodict.errors import ProblemError, suggestion

MOST_BYTES = 64 * 2**20

# Lines before it, such as a banner or "[INFO] starting", are passed over.
_START_OF_JSON = re.compile(r'\A\s*\[\s*(?:[-\d\[\]"]|null|NaN)|^[ \t]*(?:\[\s*)?\{', re.MULTILINE)
_POSITION_IN_R = re.compile(r"^ *\[\d+\] ", re.MULTILINE)
_NAME_AND_VALUE = re.compile(r"([^\W\d][^,;=:\t]{0,99}?)(?: *[=:,\t] *| +)([^\s,;]+)")
_FORTRAN_DOUBLE = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MISSING = {"", "na", "n/a", "null", "none", "missing"}


class Unreadable(ProblemError):
    """Text is neither JSON nor a table. The message can follow the name of its source."""


class _Columns(dict[str, Any]):
    """A table with a header."""


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_printed(path: Path, index: str | None = None) -> Any:
    if path.stat().st_size > MOST_BYTES:
        raise Unreadable(f"is larger than {MOST_BYTES >> 20} MiB, which needs a reader of your own")
    return parse_printed(path.read_text("utf-8-sig", "replace"), index)


def parse_printed(text: str, index: str | None = None) -> Any:
    """JSON as it is; a table with a header as a DataFrame, labelled by its column `index`; lines of
    a name and a number as a dict; and bare numbers as a number, a vector or a matrix.
    """
    if _POSITION_IN_R.match(text):
        text = _POSITION_IN_R.sub("", text).replace("\n", " ")
    start = _START_OF_JSON.search(text)
    value = _from_json(text, start.start()) if start else _from_table(text, index)
    return value if index is None and not isinstance(value, _Columns) else _as_frame(value, index)


def _from_json(text: str, start: int) -> Any:
    try:
        return _with_arrays(json.loads(text[start:]))
    except json.JSONDecodeError as error:
        line = error.lineno + text.count("\n", 0, start)
        raise Unreadable(f"is not complete JSON: {error.msg.lower()} in line {line}") from None


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(part) for key, part in value.items()}
    if not isinstance(value, list):
        return math.nan if value is None else value
    if value and all(isinstance(record, dict) for record in value):
        import pandas as pd

        return pd.DataFrame(value)
    try:
        return np.array(value, float)
    except (TypeError, ValueError):  # text, or lists of several lengths
        return [_with_arrays(part) for part in value]


def _from_table(text: str, index: str | None) -> Any:
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    }
    if not lines:
        raise Unreadable("is empty")
    if index is None and (named := _named_values(lines)):
        return named
    head = "".join(list(lines.values())[:20])
    separator = next((mark for mark in "\t;," if mark in head), None)
    rows = _rows(lines, separator)
    has_decimal_commas = separator == ";"
    first = [_number(cell, has_decimal_commas) for cell in rows[0].cells]
    if None not in first:
        return _bare_numbers(rows, has_decimal_commas)
    if len(rows) == 1:
        raise Unreadable(f"has text but no row of numbers under it: {lines[rows[0].line]!r:.80}")
    if any(value is not None and cell for value, cell in zip(first, rows[0].cells, strict=True)):
        raise Unreadable(f"begins with neither a header nor numbers: {lines[rows[0].line]!r:.80}")
    return _columns(rows[0].cells, rows[1:], has_decimal_commas)


def _named_values(lines: dict[int, str]) -> dict[str, float] | None:
    named = {}
    for line in lines.values():
        match = _NAME_AND_VALUE.fullmatch(line.strip())
        if not match or (value := _number(match[2])) is None or _number(match[1]) is not None:
            return None
        if match[1] in named:
            raise Unreadable(f"gives {match[1]!r} twice")
        named[match[1]] = value
    return named


def _rows(lines: dict[int, str], separator: str | None) -> list[_Row]:
    texts = lines.values() if separator else (line.strip() for line in lines.values())
    try:
        cells = csv.reader(texts, delimiter=separator or " ", skipinitialspace=True, strict=True)
        rows = [_Row(n, [c.strip() for c in row]) for n, row in zip(lines, cells, strict=True)]
    except (csv.Error, ValueError):
        raise Unreadable("has a quotation mark that is not closed in its line") from None
    # A title or a banner has no separator. Among words and spaces, none can be told from a header.
    titles = 0
    while separator and titles + 1 < len(rows) and not any(rows[titles].cells[1:]):
        if _number(rows[titles].cells[0]) is not None:
            break
        titles += 1
    rows = rows[titles:]
    if separator and all(len(row.cells) > 1 and not row.cells[-1] for row in rows):
        return [_Row(row.line, row.cells[:-1]) for row in rows]
    return rows


def _bare_numbers(rows: list[_Row], has_decimal_commas: bool) -> Any:
    _require_width(rows, len(rows[0].cells))
    numbers = np.empty((len(rows), len(rows[0].cells)))
    for i, row in enumerate(rows):
        values = [_number(cell, has_decimal_commas) for cell in row.cells]
        if None in values:
            raise Unreadable(f"has {row.cells[values.index(None)]!r:.40} in line {row.line}")
        numbers[i] = values
    return numbers.item() if numbers.size == 1 else numbers.squeeze()


def _columns(header: list[str], rows: list[_Row], has_decimal_commas: bool) -> _Columns:
    # R's write.table numbers its rows in a column that the header leaves out.
    if len(rows[0].cells) == len(header) + 1 and all(
        row.cells[0] == str(i) for i, row in enumerate(rows, 1)
    ):
        header = ["", *header]
    _require_width(rows, len(header))
    columns = _Columns()
    for name, cells in zip(header, zip(*(row.cells for row in rows), strict=True), strict=True):
        if name in columns:
            raise Unreadable(f"has two columns named {name!r}")
        values = [_number(cell, has_decimal_commas) for cell in cells]
        if None in values and any(value is not None and math.isfinite(value) for value in values):
            # Such as "1,200", or the stars of an overflow. As text, the column would sort wrongly.
            for row, cell, value in zip(rows, cells, values, strict=True):
                if value is None and not any(map(str.isalpha, cell)):
                    raise Unreadable(f"has {cell!r:.40} among numbers in line {row.line}")
        if name:
            columns[name] = list(cells) if None in values else np.array(values, float)
    return columns


def _require_width(rows: list[_Row], width: int) -> None:
    for row in rows:
        if len(row.cells) != width:
            raise Unreadable(
                f"has {len(row.cells)} field{'s' * (len(row.cells) > 1)} in line {row.line}, but "
                f"{width} at its top. It is cut short, or mixed with messages that belong on stderr"
            )


def _number(cell: str, has_decimal_commas: bool = False) -> float | None:
    try:
        return float(cell.replace(",", ".") if has_decimal_commas else cell)
    except ValueError:
        if cell.lower() in _MISSING:
            return math.nan
        return _number(_FORTRAN_DOUBLE.sub("e", cell)) if _FORTRAN_DOUBLE.search(cell) else None


def _as_frame(table: Any, index: str | None) -> Any:
    """Made in one call, since each of pandas's costs a good part of starting a program."""
    import pandas as pd

    if index is None:
        return pd.DataFrame(table)
    columns = dict(table) if hasattr(table, "keys") else {}
    if index not in columns:
        raise Unreadable(f"has no column {index!r}.{suggestion(index, columns)}")
    try:
        labels: Any = np.asarray(columns.pop(index))
        if labels.dtype.kind == "f" and np.isfinite(labels).all() and not (labels % 1).any():
            labels = labels.astype(int)
        elif labels.dtype.kind in "OU" and all(_DATE.match(str(label)) for label in labels):
            labels = pd.to_datetime(labels, format="ISO8601")
        arrays = {name: np.asarray(column) for name, column in columns.items()}
        return pd.DataFrame(arrays, pd.Index(labels, name=index))
    except (TypeError, ValueError) as error:
        raise Unreadable(f"is no table with a row for each {index!r}: {error}") from None
