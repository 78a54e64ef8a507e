"""Run the SBML semantic test suite, as written and with its own values given as parameters.

    python -m benchmarks.sbml_suite FOLDER [CASE ...] [--log FILE]

FOLDER is a checkout of github.com/sbmlteam/sbml-test-suite, or its `cases/semantic`. The status is
1 if any case is neither right nor refused.
"""

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import libsbml
import numpy as np
import pandas as pd

import retrodict as rd
from benchmarks.records import markdown

WAYS = ("as written", "through the prior")


def own_values(file: Path) -> dict[str, float]:
    """The file's numbers that no formula replaces, by their names in a prior."""
    document = libsbml.readSBMLFromFile(str(file))
    model, values = document.getModel(), {}
    formulas = (*model.initial_assignments, *(r for r in model.rules if r.isAssignment()))
    computed = {one.getId() for one in formulas if one.isSetMath()}
    for one in (*model.parameters, *model.compartments, *model.species):
        name = one.getId()
        for kind in () if name in computed else ("Value", "Size", "InitialAmount"):
            if getattr(one, f"isSet{kind}", bool)():
                values[name] = getattr(one, f"get{kind}")()
        if name not in computed and getattr(one, "isSetInitialConcentration", bool)():
            values[f"[{name}]"] = one.getInitialConcentration()
    for reaction in model.reactions:
        for one in reaction.getKineticLaw().getListOfParameters():
            name = f"{reaction.getId()}_{one.getId()}"
            if one.isSetValue() and model.getElementBySId(name) is None:
                values[name] = one.getValue()
    return values


def outcomes(folder: Path, level: str) -> dict[str, str]:
    """For each way: "right", or "refused", "wrong" or "failed" with the reason."""
    lines = (folder / f"{folder.name}-settings.txt").read_text().splitlines()
    settings = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    names, concentrations = (
        re.findall(r"\w+", settings.get(key, "")) for key in ("variables", "concentration")
    )
    files = sorted(folder.glob("*-sbml-l?v?.xml"))
    file = next((one for one in files if level in one.name), files[-1])
    try:
        # A steady-state case has no times, and is refused for its package.
        start, duration, steps = (
            float(settings.get(key) or 1) for key in ("start", "duration", "steps")
        )
        times = start + duration * np.arange(steps + 1) / steps
        table = pd.read_csv(folder / f"{folder.name}-results.csv", skipinitialspace=True)
        expected = table.to_numpy(float).T[-len(names) :]
        # A simulation with NaN or infinity counts as failed, so such outputs are left out.
        is_finite = np.isfinite(expected).all(axis=1)
        kept = np.flatnonzero(is_finite) if is_finite.any() else range(len(names))
        sbml = libsbml.readSBMLFromFile(str(file))
        concentrations = [name for name in concentrations if sbml.getModel().getSpecies(name)]
        species = {
            str(i): f"[{names[i]}]" if names[i] in concentrations else names[i] for i in kept
        }
        model = rd.sbml.Model(file, times, species)
    except rd.ProblemError as error:
        return dict.fromkeys(WAYS, f"refused: {error}".replace(str(file), "the file"))

    def outcome(params: dict[str, float]) -> str:
        try:
            output = model(params, np.random.default_rng(1))
        except rd.ProblemError as error:
            return f"refused: {error}"
        except (RuntimeError, ValueError) as error:
            return f"{'failed' if is_finite.any() else 'refused'}: {error}"
        for i in kept:
            allowed = float(settings["absolute"]) + float(settings["relative"]) * abs(expected[i])
            for row in np.flatnonzero(~(abs(output[str(i)] - expected[i]) <= allowed)):
                got = f"{output[str(i)][row]:.8g} for {expected[i, row]:.8g}"
                return f"wrong: {names[i]} at {times[row]:g} is {got}"
        return "right"

    as_written, values = outcome({}), own_values(file)
    # Other values go first, so that whatever a simulation leaves behind shows.
    outcome({name: 1.01 * value for name, value in values.items()})
    return dict(zip(WAYS, (as_written, outcome(values)), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help="such as 00028; by default all")
    parser.add_argument("--level", default="l3v2", help="the file to prefer; else the newest")
    parser.add_argument("--log", type=Path, help="save each result here, and skip those it has")
    given = parser.parse_intermixed_args()
    root = next(f for f in (given.folder / "cases/semantic", given.folder) if f.is_dir())
    cases = given.cases or sorted(folder.name for folder in root.glob("[0-9]" * 5))
    if not cases:
        parser.error(f"{root} has no cases")
    results: dict[str, Any] = {}
    if given.log and given.log.exists():
        results = dict(map(json.loads, given.log.read_text().splitlines()))
    for case in cases:
        if case not in results:
            results[case] = outcomes(root / case, given.level)
            if given.log:
                with given.log.open("a") as log:
                    print(json.dumps([case, results[case]]), file=log)
        for way, result in results[case].items():
            if result.startswith(("wrong", "failed")):
                print(f"{case}, {way}, {result}", flush=True)
    kinds = ("right", "refused", "wrong", "failed")
    counts = {way: Counter(results[c][way].partition(":")[0] for c in cases) for way in WAYS}
    rows = [[way, *(f"{counts[way][kind]:,}" for kind in kinds)] for way in WAYS]
    print(markdown([f"{len(cases):,} cases", *kinds], rows))
    return int(any(count["wrong"] or count["failed"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
