"""Whether a simulator still gives what it gave: its own source misses helpers and closures."""

from collections.abc import Mapping
from typing import Any

from retrodict.engine.core import Engine
from retrodict.engine.vetting import CHEAP_SECONDS, agree
from retrodict.provenance.changes import changed_dependencies
from retrodict.store.journal import Journal
from retrodict.store.outcomes import Outcomes


def hidden_change(
    engine: Engine,
    first_batch: int,
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    *,
    can_repeat: bool,
    columns: list[int] | None = None,
) -> str | None:
    """How the simulator has changed between two descriptions of a problem, if it has.

    One stored simulation is repeated where that is cheap. It runs only some of the code, so if it
    agrees, a helper or a value that differs still counts. `columns` picks the engine's summaries
    from the stored ones.
    """
    stored = _cheap_success(engine.journal, first_batch, "block_size" in now["simulator"])
    if stored is None or not can_repeat:
        return changed_dependencies(before, now, "simulator")
    edit = changed_dependencies(before, now, "simulator", with_files=False)
    index, outcomes = stored
    ids = range(outcomes.first_id, outcomes.first_id + len(outcomes))
    if columns is not None:
        outcomes.summaries = outcomes.summaries[:, columns]
    again = engine.repeat(index, ids)
    was_cut_short = any(failure.status == "timeout" for failure in again.failures.values())
    if agree(outcomes, again, engine.numerical_error):
        return edit
    # A simulator that does not even agree with itself has noise that no seed reaches.
    if was_cut_short or not agree(again, engine.repeat(index, ids)):
        return changed_dependencies(before, now, "simulator")
    cause = edit or "the simulator, or something that it uses, has changed"
    return (
        f"{cause}, and simulation {ids.start} now gives other summaries from the same parameters "
        "and seed"
    )


def _cheap_success(
    journal: Journal, first_batch: int, is_batched: bool
) -> tuple[int, Outcomes] | None:
    """The latest success or, for a batched simulator, the smallest block with one."""
    entries = [
        entry
        for record in journal.records[first_batch:]
        for entry in record.results
        if entry["failed"] < entry["count"]
    ]
    if not entries:
        return None
    entry = min(reversed(entries), key=lambda entry: entry["count"] * is_batched)
    outcomes = journal.read_outcomes(entry)
    if not is_batched:
        success = next(i for i in outcomes.ids.tolist() if i not in outcomes.failures)
        outcomes = outcomes.part(success, success + 1)
    return (entry["batch"], outcomes) if outcomes.seconds < CHEAP_SECONDS else None
