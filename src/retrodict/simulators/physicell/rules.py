"""PhysiCell's rules file: one rule a line, in eight columns."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path

from retrodict.errors import ProblemError, listing, suggestion
from retrodict.simulators.physicell.places import DIRECTIONS, RULE_FIELDS, RulePlace

Rule = list[str]
_COLUMNS = "cell type, signal, increases or decreases, behavior, " + ", ".join(RULE_FIELDS)


def read_rules(file: Path) -> list[Rule]:
    """PhysiCell would skip a malformed rule, or read it as zeros, and end as if all were well."""
    rules = []
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip(" \t,") or line.lstrip().startswith("//"):
            continue
        cells = next(csv.reader([line.rstrip(" \t,")], delimiter="," if "," in line else "\t"))
        rule = [cell.replace("\N{NO-BREAK SPACE}", " ").strip() for cell in cells]
        if len(rule) != 8:
            fault = f"has {len(rule)} columns, where a rule has 8 with commas between them"
        elif not all(rule):
            fault = f"has nothing in column {rule.index('') + 1}"
        elif rule[2] not in DIRECTIONS:
            fault = f"has {rule[2]!r} in its third column"
        elif texts := [cell for cell in rule[4:] if not is_number(cell)]:
            fault = f"has {texts[0]!r} in place of a number"
        else:
            rules.append(rule)
            continue
        raise ProblemError(
            f"Line {number} of {file} {fault}. A rule is: {_COLUMNS}. There is no header, and a "
            "comment begins with //."
        )
    return rules


def as_text(rules: list[Rule]) -> str:
    return "".join(",".join(rule) + "\n" for rule in rules)


def cells_at(rulesets: Mapping[str, list[Rule]], place: RulePlace) -> list[tuple[str, int, int]]:
    """The file, row and column of each cell that holds a field."""
    family = {
        (name, row): rule[1]
        for name, rules in rulesets.items()
        for row, rule in enumerate(rules)
        if (rule[0], rule[2], rule[3]) == (place.cell_type, place.direction, place.behavior)
    }
    own = [where for where, signal in family.items() if place.signal in (None, signal)]
    if not own:
        known = [", ".join(rule[:4]) for rules in rulesets.values() for rule in rules]
        wanted = listing([place.cell_type, place.signal or "", place.direction, place.behavior])
        hint = suggestion(wanted, known) or " The settings enable no rules."
        raise ProblemError(f"There is no {place}.{hint}")
    # PhysiCell keeps the most extreme saturation of a family, which would mask a single one.
    chosen = family if place.field == "saturation" else own
    return [(name, row, 4 + RULE_FIELDS.index(place.field)) for name, row in chosen]


def is_number(text: str) -> bool:
    try:
        return text.isascii() and math.isfinite(float(text))
    except ValueError:
        return False
