"""Results on stdout, as text or as JSON, with everything else on stderr."""

import ctypes
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from retrodict.errors import listing

_MOST_SUMMARIES = 20
_MOST_STAGES = 10
# A stranger's run must not be able to give orders to the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OPTIONS = {
    'on_failure="reject_all"': "--on-failure reject_all",
    "another `out`": "another --out",
    "pass allow_changes=True": "pass --allow-changes",
}


def say(text: str, file: TextIO | None = None) -> None:
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    safe = _CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding)
    print(safe, file=file, flush=True)


def say_json(value: Any) -> None:
    say(json.dumps(_finite(value), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Send to stderr whatever the user's code prints, from Python, C or a worker."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def short_path(path: str | Path) -> str:
    path = Path(path)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def with_options(message: str) -> str:
    """A message of the library's, with its cure as it is typed on the command line."""
    for in_python, option in _OPTIONS.items():
        message = message.replace(in_python, option)
    return message


def resume_command(path: str | Path) -> str:
    return f"retrodict resume {shlex.quote(short_path(path))}"


def check_text(facts: dict[str, Any]) -> str:
    point = ", ".join(f"{name} = {_cell(value)}" for name, value in facts["parameters"].items())
    rows = [[name, *pair.values()] for name, pair in facts["summaries"].items()]
    rest = len(rows) - _MOST_SUMMARIES
    workers = f"{facts['workers']} worker{'s' * (facts['workers'] > 1)}"
    return "\n".join(
        [
            f"The problem can be run. A trial simulation, at {point}:\n",
            _table(["summary", "observed", "trial"], rows[:_MOST_SUMMARIES]),
            *([f"and {rest:,} more, which --json shows"] if rest > 0 else []),
            f"\nOne simulation took {_duration(facts['seconds_per_simulation'])}. At that rate "
            f"{facts['budget']:,} take {_duration(facts['estimated_seconds'])} on {workers}, "
            f"beside the work of {facts['method']['type']} itself.",
            *(f"Note: {note}" for note in facts["notes"]),
        ]
    )


def status_text(facts: dict[str, Any]) -> str:
    lines = [
        f"{short_path(facts['path'])}: {facts['state']}",
        *filter(None, [facts["description"], ", ".join(facts["tags"])]),
        f"{facts['method']}, seed {facts['seed']}, started {facts['created']}",
        f"{facts['n_simulations']:,} of {facts['budget']:,} simulations, {facts['n_failed']:,} "
        f"failed, {_duration(facts['seconds_per_simulation'])} each",
    ]
    if facts["state"] == "finished":
        lines.append(f"Stopped ({facts['stop_reason']}): {facts['explanation']}")
    elif facts["stage"] is not None:
        ago = _duration(facts["seconds_since_progress"])
        lines.append(f"In stage {facts['stage']}; last progress {ago} ago")
    if facts["workers"] is not None:
        lines += _workers_lines(facts["workers"], facts["oldest_simulation"])
    if facts["state"] == "interrupted" and "error" in facts["explanation"]:
        lines.append(f"Stopped: {facts['explanation']}")
    if facts["state"] == "interrupted" and facts["problem"]:
        lines.append(f"To go on: {resume_command(facts['path'])}")
    if stages := facts["stages"][-_MOST_STAGES:]:
        header = list(dict.fromkeys(key for row in stages for key in row))
        lines += ["", _table(header, ([row.get(key) for key in header] for row in stages))]
    return "\n".join(lines)


def _workers_lines(workers: list[dict[str, Any]], oldest: dict[str, Any] | None) -> list[str]:
    if not workers:
        return ["No workers yet"]
    busy, slots = (sum(worker[key] for worker in workers) for key in ("busy", "slots"))
    each = listing((f"{w['name']} ({w['busy']}/{w['slots']})" for w in workers), 4)
    lines = [f"Workers: {len(workers):,}, with {busy:,} of {slots:,} slots busy: {each}"]
    if oldest:
        age = _duration(oldest["seconds"])
        lines.append(f"Oldest running: {oldest['call']}, for {age} in {oldest['worker']}")
    return lines


def list_text(runs: list[dict[str, Any]]) -> str:
    def row(facts: dict[str, Any]) -> list[Any]:
        start = [short_path(facts["path"]), facts["state"]]
        if facts["state"] == "unreadable":
            return [*start, *[None] * 5, facts["explanation"]]
        return [
            *start,
            facts["created"][:16].replace("T", " "),
            facts["method"],
            f"{facts['n_simulations']:,}/{facts['budget']:,}",
            {True: "ok", False: "warnings", None: ""}[facts["ok"]],
            ", ".join(facts["tags"]),
            facts["description"],
        ]

    header = ["run", "state", "started (UTC)", "method", "simulations", "verdict", "tags", ""]
    return _table(header, map(row, runs)) if runs else "No runs were found."


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(header), *(list(map(_cell, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return "" if value is None else " ".join(str(value).split())


def _duration(seconds: float) -> str:
    units = {"days": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6}
    unit = next((unit for unit, size in units.items() if seconds >= 2 * size), "µs")
    count = seconds / units[unit]
    return f"{count:,.{int(count < 10)}f} {unit}"
