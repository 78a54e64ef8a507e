"""`read_data`: from a file and a few settings to observations."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, Literal, TypeAlias

from retrodict.data import files
from retrodict.data.columns import decimal_mark, holds_no_numbers, read_labels, read_numbers
from retrodict.data.dates import without_zone
from retrodict.data.numbers import DECIMAL_MARKS
from retrodict.data.table import Table, as_text, find_table
from retrodict.errors import ProblemError, SettingsError, listing, one_of, suggestion
from retrodict.names import find_name
from retrodict.problem.observations import Observations

Names: TypeAlias = str | Sequence[str] | Mapping[str, str] | None

_TIME_UNITS = ("weeks", "days", "hours", "minutes", "seconds")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip")


def read_data(
    file: str | os.PathLike[str],
    columns: Names = None,
    *,
    index: Names = None,
    missing: Literal["error", "skip"] = "error",
    missing_codes: Sequence[float | str] = (),
    interpolate: Literal["linear", "previous"] | None = None,
    origin: date | str | None = None,
    time_unit: str = "days",
    date_format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Any:
    """The data in a CSV, TSV, JSON or xlsx file of up to 20 MB, for `rd.Problem(observed=...)`.

    A table gives `Observations`. JSON that is no table comes back as the dicts and lists it holds.

    Args:
        file: its ending says whether it is JSON, xlsx or text with separators.
        columns: those to compare, or a dict from the simulator's name for each to the file's. By
            default, all that hold numbers.
        index: the column of times, dates or labels by which rows are matched with simulated ones.
            A list names several, and a dict renames them. Without one, rows match by position.
        missing: "skip" leaves missing observations out of the data and of every simulation.
        missing_codes: what else means missing, such as -999, beside an empty cell, NA and NaN.
        interpolate: what to do where a simulation has no row at an observed time: join its rows
            by "linear" interpolation, or hold the "previous" one. By default it fails.
        origin: the date that is the simulator's time 0. Dates in the index become times since it.
        time_unit: of those times: "weeks", "days", "hours", "minutes" or "seconds".
        date_format: as for `strptime`, where the dates themselves do not show it.
        decimal: the decimal mark, where the numbers themselves do not show it.
        separator: the character between values, if not a comma, semicolon, tab or bar.
        sheet: of a workbook in which several hold data.
        encoding: of a text file that is not UTF-8.
    """
    one_of("missing", missing, ("error", "skip"))
    one_of("time_unit", time_unit, _TIME_UNITS)
    if decimal is not None:
        one_of("decimal", decimal, DECIMAL_MARKS)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise SettingsError(f"separator must be one character, such as ';', not {separator!r}.")
    chosen, labels = _renaming("columns", columns), _renaming("index", index)
    if not labels and (interpolate or origin or date_format):
        raise SettingsError("interpolate, origin and date_format are about the `index`: name one.")

    path = Path(file).expanduser()
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ProblemError(f"{path.name} is of a format that is not read. Save it as CSV or xlsx.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = files.workbook_sheets(path, sheet)
    elif path.suffix.lower() == ".json":
        content = files.parse_json(path.name, files.read_text(path, encoding))
        if (records := files.json_sheet(path.name, content)) is None:
            needs_table = bool(labels or missing_codes) or missing == "skip"
            return _plain_json(path.name, content, chosen, needs_table=needs_table)
        sheets = [records]
    else:
        sheets = [files.delimited_sheet(path.name, files.read_text(path, encoding), separator)]
    table = _only_table(path.name, sheets, chosen.values(), labels.values())

    label_positions = {name: table.position(header) for name, header in labels.items()}
    positions = _value_positions(table, chosen, label_positions)
    mark = decimal or decimal_mark(table, [*label_positions.values(), *positions.values()])
    codes = [missing_codes] if isinstance(missing_codes, str | int | float) else missing_codes
    values = {name: read_numbers(table, i, mark, codes) for name, i in positions.items()}
    for name, column in positions.items():
        _refuse_gaps(table, column, values[name], skip=missing == "skip")

    # A date's format is that of the last index column, as in index=["site", "date"].
    formats = dict.fromkeys(list(labels)[-1:], date_format)
    keys: dict[str, list[Any]] = {
        name: read_labels(table, column, mark, formats.get(name))
        for name, column in label_positions.items()
    }
    _refuse_repeats(table, keys)
    if origin is not None:
        keys = _since(_as_moment(origin), timedelta(**{time_unit: 1}), keys)
    observations = Observations(values, keys, interpolate)
    for note in table.notes:
        logging.getLogger("retrodict").warning(note)
    return observations


def _renaming(setting: str, names: Names) -> dict[str, str]:
    """From the simulator's names to the file's."""
    listed = [names] if isinstance(names, str) else names or []
    pairs = listed.items() if isinstance(listed, Mapping) else _doubled(listed)
    if not all(isinstance(name, str) for pair in pairs for name in pair):
        raise SettingsError(f"{setting} must be the names of columns, as text, not {names!r}.")
    return dict(pairs)


def _doubled(names: Any) -> list[tuple[Any, Any]]:
    return [(name, name) for name in (names if isinstance(names, Iterable) else [names])]


def _plain_json(name: str, content: Any, chosen: dict[str, str], *, needs_table: bool) -> Any:
    if needs_table or (chosen and not isinstance(content, dict)):
        raise ProblemError(
            f"{name} is not a table, which these settings need. A table is a list of records, "
            "or an object of lists that are equally long."
        )
    for key in chosen.values():
        if find_name(key, content) is None:
            raise ProblemError(f"{name} has no key {key!r}.{suggestion(key, content)}")
    return {own: content[find_name(key, content)] for own, key in chosen.items()} or content


def _only_table(
    name: str, sheets: list[files.Sheet], columns: Iterable[str], index: Iterable[str]
) -> Table:
    """The table of the one sheet that has the columns or, if none are named, any numbers."""
    tables, refusals = [], []
    for sheet in sorted(sheets, key=lambda sheet: -sum(len(row.cells) for row in sheet.rows)):
        try:
            table = find_table(sheet, list(columns), list(index))
            if not columns and all(holds_no_numbers(table, i) for i in range(len(table.header))):
                raise ProblemError(f"{sheet.name} has no column of numbers.")
            tables.append(table)
        except ProblemError as refusal:
            refusals.append(refusal)
    if len(tables) > 1:
        names = listing(table.sheet.name.removeprefix(f"{name}, ") for table in tables)
        raise ProblemError(f"{name} has data in {names}. Choose one with `sheet`.")
    if not tables:
        raise refusals[0] if refusals else ProblemError(f"{name} has no visible sheet.")
    if refusals:
        tables[0].notes.append(f"The data are those of {tables[0].sheet.name}.")
    return tables[0]


def _value_positions(
    table: Table, chosen: dict[str, str], label_positions: dict[str, int]
) -> dict[str, int]:
    if not chosen:
        others = [h for i, h in enumerate(table.header) if h and i not in label_positions.values()]
        chosen = {h: h for h in others if not holds_no_numbers(table, table.position(h))}
        if wordy := [repr(header) for header in others if header not in chosen]:
            table.notes.append(f"{table.sheet.name}: no numbers to compare in {listing(wordy)}.")
    positions = {name: table.position(header) for name, header in chosen.items()}
    positions = {name: i for name, i in positions.items() if i not in label_positions.values()}
    if not positions:
        raise ProblemError(f"{table.sheet.name} has no column of numbers beside its index.")
    return positions


def _refuse_gaps(table: Table, column: int, numbers: list[float], *, skip: bool) -> None:
    gaps = [row for row, number in zip(table.rows, numbers, strict=True) if math.isnan(number)]
    if len(gaps) == len(numbers):
        raise ProblemError(
            f"{table.sheet.name}: column {table.header[column]!r} has no values. If it holds "
            "formulas, open the file in a spreadsheet and save it, so that they have results."
        )
    if gaps and not skip:
        more = f", as {len(gaps) - 1:,} more of that column are" if len(gaps) > 1 else ""
        raise ProblemError(
            f"{table.place(gaps[0], column)} is missing{more}. To leave missing observations out "
            'of the comparison, set missing = "skip".'
        )


def _refuse_repeats(table: Table, keys: dict[str, list[Any]]) -> None:
    seen: dict[tuple[Any, ...], files.Row] = {}
    for row, key in zip(table.rows, zip(*keys.values(), strict=True), strict=False):
        if (first := seen.setdefault(key, row)) is not row:
            shown = ", ".join(
                f"{name} {as_text(part).removesuffix(' 00:00:00')}"
                for name, part in zip(keys, key, strict=True)
            )
            raise ProblemError(
                f"{table.sheet.place(row)} repeats {shown}, of {table.sheet.row_word} "
                f"{first.number}. Remove one of them or, if another column tells them apart, add "
                "it to the `index`."
            )


def _as_moment(origin: Any) -> datetime:
    try:
        origin = datetime.fromisoformat(origin) if isinstance(origin, str) else origin
        is_moment = isinstance(origin, datetime)
        return without_zone(origin) if is_moment else datetime.combine(origin, time())
    except (TypeError, ValueError):
        raise SettingsError(f"origin must be a date such as 2024-01-31, not {origin!r}.") from None


def _since(origin: datetime, unit: timedelta, keys: dict[str, list[Any]]) -> dict[str, list[Any]]:
    dated = [name for name, labels in keys.items() if isinstance(labels[0], datetime)]
    if not dated:
        name, labels = list(keys.items())[-1]
        raise ProblemError(
            f"origin needs an index of dates, but {name!r} begins with {as_text(labels[0])!r}. "
            "Write them as dates, such as 2024-01-31, or give their `date_format`."
        )
    return keys | {name: [(moment - origin) / unit for moment in keys[name]] for name in dated}
