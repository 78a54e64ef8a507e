"""CSV, JSON and xlsx files as rows of cells, with nothing yet assumed about what they mean."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from retrodict.data.numbers import looks_like_number
from retrodict.errors import ProblemError, suggestion
from retrodict.names import find_name

MOST_BYTES = 20_000_000
MOST_CELLS = 2_000_000
_SEPARATORS = "\t;,|"
_ROWS_SAMPLED = 200

# An empty cell is "".
Cell: TypeAlias = str | float | datetime


class Row(NamedTuple):
    number: int
    cells: list[Cell]

    def at(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """The rows that are not empty."""

    name: str
    rows: list[Row]
    row_word: str = "row"
    separator: str | None = None
    # Whether its format makes 1.234 a little over one, so long as no number has a comma.
    presumes_point: bool = False

    def place(self, row: Row) -> str:
        return f"{self.name}, {self.row_word} {row.number}"


def read_text(path: Path, encoding: str | None = None) -> str:
    """A text file within the size limit, less its byte-order mark."""
    try:
        return _read_bytes(path).decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise ProblemError(f"No encoding is called {encoding!r}.") from None
    except UnicodeError:
        raise ProblemError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8 or, for a data "
            "file, name its `encoding`, such as 'cp1252' or 'utf-16'."
        ) from None


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError) and path.parent.is_dir()
        hint = suggestion(path.name, (p.name for p in path.parent.iterdir())) if is_absent else ""
        raise ProblemError(f"Cannot read {path.absolute()}: {error.strerror}.{hint}") from None
    if len(content) > MOST_BYTES:
        raise _too_large(path.name, f"is larger than {MOST_BYTES // 10**6} MB")
    return content


def _too_large(name: str, how: str) -> ProblemError:
    return ProblemError(
        f"{name} {how}, which is the limit. Cut it down to the rows and columns to compare, or "
        "read it yourself in Python and pass it as `observed`."
    )


def _rows(name: str, numbered: Iterable[tuple[int, Sequence[Any]]]) -> list[Row]:
    rows, count = [], 0
    for number, values in numbered:
        count += len(values) or 1
        if count > MOST_CELLS:
            raise _too_large(name, f"spans more than {MOST_CELLS:,} cells")
        cells = list(map(_cell, values))
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            rows.append(Row(number, cells))
    return rows


def _cell(value: Any) -> Cell:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    return "" if value is None else str(value)


def delimited_sheet(name: str, text: str, separator: str | None) -> Sheet:
    # Excel writes and obeys a first line such as sep=;
    if declared := re.match(r"sep=([^\r\n])(?=[\r\n])", text):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _likeliest_separator(text)
    reader = _reader(text, separator or "\t", strict=True)
    try:
        rows = _rows(name, ((reader.line_num, cells) for cells in reader))
    except csv.Error as error:
        raise ProblemError(
            f"{name}, line {reader.line_num}: {error}. Look there, or above, for a quotation "
            "mark that is not closed or stands in the middle of a value."
        ) from None
    return Sheet(name, rows, "line", separator or "\t", presumes_point=separator == ",")


def _reader(text: str, separator: str, *, strict: bool = False) -> Any:
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _likeliest_separator(text: str) -> str | None:
    """The one that cuts most lines into equally many fields, or None for a single column."""
    lines = list(islice(filter(str.strip, io.StringIO(text, newline=None)), _ROWS_SAMPLED))
    # The commas of a single column of numbers separate nothing.
    words = [line for line in lines if not looks_like_number(line.strip().strip('"'))]
    if not any(separator in line for line in words for separator in _SEPARATORS):
        return None

    def agreement(separator: str) -> int:
        with suppress(csv.Error):
            widths = Counter(map(len, _reader("".join(lines), separator)))
            return max((count for width, count in widths.items() if width > 1), default=0)
        return 0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else None


def parse_json(name: str, text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ProblemError(f"{name} has the key {repeated!r} twice in one object.")
        return entries

    try:
        return json.loads(text, object_pairs_hook=without_repeats, parse_int=float)
    except RecursionError:
        raise ProblemError(f"{name} is nested too deeply to be data.") from None
    except json.JSONDecodeError as error:
        found = text[max(error.pos - 10, 0) : error.pos + 20]
        raise ProblemError(
            f"{name}, line {error.lineno}, is not valid JSON near {found!r}: {error.msg}. JSON "
            "allows no comments, and no comma after a last item."
            if text.strip()
            else f"{name} is empty."
        ) from None


def json_sheet(name: str, content: Any) -> Sheet | None:
    """A list of records, an object of equally long lists, or one record. None for the rest."""
    records: Iterable[Sequence[Any]]
    if isinstance(content, dict) and _is_flat(content.values()):
        content = [content]
    if isinstance(content, list) and all(isinstance(record, dict) for record in content):
        header = list(dict.fromkeys(key for record in content for key in record))
        records = ([record.get(key) for key in header] for record in content)
    elif (
        isinstance(content, dict)
        and all(isinstance(column, list) and _is_flat(column) for column in content.values())
        and len(set(map(len, content.values()))) == 1
    ):
        header, records = list(content), zip(*content.values(), strict=True)
    else:
        return None
    # A record of nulls is a row of missing observations, and keeps its place.
    spelled = (["null" if value is None else value for value in record] for record in records)
    rows = _rows(name, [(0, header)]) + _rows(name, enumerate(spelled, 1))
    return Sheet(name, rows, "record", presumes_point=True)


def _is_flat(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, list | dict) for value in values)


def workbook_sheets(path: Path, wanted: str | None) -> list[Sheet]:
    """The sheet of that name, or all the visible ones. A formula gives its saved result."""
    content = io.BytesIO(_read_bytes(path))
    try:
        # A zip file's reader gives no more of a member than the size that is declared here.
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MOST_BYTES:
            raise _too_large(path.name, f"unpacks to more than {MOST_BYTES // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            return list(_worksheets(path.name, content, wanted))
    except ProblemError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers meet
        raise ProblemError(
            f"{path.name} cannot be read as an xlsx workbook ({error}). It may be damaged, locked "
            "by a password, or of another format. Save it again as xlsx or CSV."
        ) from None


def _worksheets(name: str, content: io.BytesIO, wanted: str | None) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    with closing(load_workbook(content, read_only=True, data_only=True)) as workbook:
        sheets: dict[str, Any] = {sheet.title: sheet for sheet in workbook.worksheets}
        if wanted is None:
            titles = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
        elif title := find_name(wanted, sheets):
            titles = [title]
        else:
            raise ProblemError(f"{name} has no sheet {wanted!r}.{suggestion(wanted, sheets)}")
        for title in titles:
            sheets[title].reset_dimensions()  # the declared ones may be far too large, or small
            label = f"{name}, sheet {title!r}"
            yield Sheet(label, _rows(label, enumerate(sheets[title].values, 1)))
