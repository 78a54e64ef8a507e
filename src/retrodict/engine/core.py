"""`Engine`: turns points into results, from the journal where it has them."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from retrodict.engine.executors import make_executor
from retrodict.engine.options import Options
from retrodict.engine.runner import describe_call, explain
from retrodict.engine.signals import Signals
from retrodict.engine.work import Backlog, Chunk, Executor, Pace, Reply, Task
from retrodict.errors import SimulationError
from retrodict.problem.batching import Values, take_rows
from retrodict.problem.definition import Problem
from retrodict.problem.proposal import Points
from retrodict.store.journal import Batch, BatchRecord, Journal, read_output
from retrodict.store.outcomes import Outcomes
from retrodict.store.seeds import Seeds

_HOPELESS_AFTER = 50
_CHEAP_PROBE_SECONDS = 5.0


class OutOfTime(Exception):
    """The deadline passed in the middle of a batch. What finished stays in the journal."""


class Engine:
    def __init__(
        self,
        problem: Problem,
        journal: Journal,
        seeds: Seeds,
        budget: int,
        options: Options,
        signals: Signals,
        on_progress: Callable[[], None],
    ) -> None:
        self.journal, self.budget = journal, budget
        self.next_batch = 0
        self.deadline = math.inf  # by time.monotonic
        self._problem, self._options = problem, options
        self._signals, self._on_progress = signals, on_progress
        prior = problem.joint_prior
        self._task = Task(
            problem.simulator,
            problem.summary,
            problem.target.layout,
            tuple(prior.entries),
            prior.fixed,
            seeds.base,
            options.keep_outputs or problem.reduces_outputs,
            options.on_failure == "raise",
        )
        self._pace = Pace()
        self._executor: Executor | None = None
        # The last process died without a word, perhaps of a simulation that would kill this one.
        self.expects_crash = False
        self._first_error = ""

    @property
    def used(self) -> int:
        """The simulations in the batches before the next one."""
        return self.journal.issued_before(self.next_batch)

    def simulate(self, points: Points, stage: int, step: int) -> Batch:
        """The next batch. If the journal has it, its stored points stand in for `points`."""
        index, journal, problem = self.next_batch, self.journal, self._problem
        if index < len(journal.records) and journal.records[index].is_complete:
            self.next_batch += 1
            return journal.batch(index)
        if time.monotonic() > self.deadline:
            raise OutOfTime
        is_new = index == len(journal.records)
        if not is_new:
            points = journal.points(index)
        values = problem.joint_prior.values(points.z)
        if is_new:
            if not 0 < len(points.z) * problem.replicates <= self.budget - journal.issued:
                raise RuntimeError(f"A method asked for {len(points.z)} points beyond its budget.")
            table = problem.joint_prior.table(values)
            with self._signals.held():
                journal.add_points(points, table, problem.replicates, stage, step)

        record = journal.records[index]
        whole = self._as_chunk(record, values)
        results = list(journal.outcomes(index))
        backlog = Backlog(self._task, whole, _unfinished(record), self._pace)
        self._run(backlog, partial(self._record, index, whole, backlog, results))
        if record.finished < record.simulations:
            raise OutOfTime

        results.sort(key=lambda outcomes: outcomes.first_id)
        summaries = np.concatenate([outcomes.summaries for outcomes in results])
        if problem.replicates > 1:
            outputs = {i: kept for outcomes in results for i, kept in outcomes.outputs.items()}
            summaries = problem.combine(summaries, lambda i: read_output(outputs[whole.ids[i]]))
            with self._signals.held():
                journal.add_combined(index, summaries)
        self.next_batch += 1
        return Batch(index, record.stage, points, summaries)

    def has_changed(self, first_batch: int) -> int | None:
        """Repeat one stored simulation, if cheap, and give its id if it now comes out otherwise.

        That reveals an edited helper or closure, which the simulator's own source does not.
        """
        stored = self._probe(first_batch)
        if stored is None:
            return None
        index, outcomes = stored
        values = self._problem.joint_prior.values(self.journal.points(index).z)
        whole = self._as_chunk(self.journal.records[index], values)

        def repeat() -> Outcomes:
            replies: list[Reply] = []
            ids = range(outcomes.first_id, outcomes.first_id + len(outcomes))
            self._run(Backlog(self._task, whole, [ids], Pace()), partial(_collect, replies))
            return next(reply.outcomes for reply in replies if len(reply.outcomes))

        again = repeat()
        was_cut_short = any(failure.status == "timeout" for failure in again.failures.values())
        if was_cut_short or _agree(outcomes, again):
            return None
        # A simulator that does not even agree with itself has noise that no seed reaches.
        return outcomes.first_id if _agree(again, repeat()) else None

    def close(self) -> None:
        if self._executor is not None:
            executor, self._executor = self._executor, None
            executor.close()

    def _probe(self, first_batch: int) -> tuple[int, Outcomes] | None:
        """The latest success or, for a batched simulator, the smallest block with one."""
        entries = [
            entry
            for record in self.journal.records[first_batch:]
            for entry in record.results
            if entry["failed"] < entry["count"]
        ]
        if not entries:
            return None
        is_batched = self._task.block_size is not None
        entry = min(reversed(entries), key=lambda entry: entry["count"] * is_batched)
        outcomes = self.journal.read_outcomes(entry)
        if not is_batched:
            success = next(i for i in outcomes.ids.tolist() if i not in outcomes.failures)
            outcomes = outcomes.part(success, success + 1)
        return (entry["batch"], outcomes) if outcomes.seconds < _CHEAP_PROBE_SECONDS else None

    def _as_chunk(self, record: BatchRecord, values: Values) -> Chunk:
        varying = {name: v for name, v in values.items() if name not in self._task.fixed}
        if self._problem.replicates > 1:
            varying = take_rows(varying, np.arange(record.simulations) // self._problem.replicates)
        return Chunk(range(record.first_id, record.first_id + record.simulations), varying)

    def _run(self, backlog: Backlog, deliver: Callable[[Reply], None]) -> None:
        if self._executor is None:
            self._executor = make_executor(
                self._task,
                self._options.workers,
                self._options.timeout,
                lambda: self.budget - self.journal.finished,
                isolate=self.expects_crash,
            )
        self._executor.run(backlog, deliver)

    def _record(
        self, index: int, whole: Chunk, backlog: Backlog, results: list[Outcomes], reply: Reply
    ) -> None:
        outcomes, error = reply.outcomes, reply.error
        if outcomes.failures and self._task.stop_at_failure:
            first = min(outcomes.failures)
            error = SimulationError(f"on_failure='raise': {self._account(whole, outcomes, first)}")
            # The failure stays unrecorded, so that resuming meets it again. A block is all or none.
            outcomes = outcomes.part(
                outcomes.first_id, outcomes.first_id if self._task.block_size else first
            )
        if len(outcomes):
            with self._signals.held():
                self.journal.add_results(index, outcomes)
            results.append(outcomes)
            self._on_progress()
        if error is not None:
            raise error
        if outcomes.failures:
            self._note_failures(whole, outcomes)
        if time.monotonic() > self.deadline:
            backlog.close()

    def _note_failures(self, whole: Chunk, outcomes: Outcomes) -> None:
        if not self._first_error:
            self._first_error = self._account(whole, outcomes, min(outcomes.failures))
            logging.getLogger("retrodict").warning(
                "%s\nFailures count as not producing the data, and the run goes on.",
                self._first_error,
            )
        limit = min(_HOPELESS_AFTER, self.budget - self.budget % self._problem.replicates)
        if outcomes.first_id < limit and _all_failed_before(self.journal, limit):
            raise SimulationError(
                f"The first {limit} simulations all failed, so the run stops. {self._first_error}"
            )

    def _account(self, whole: Chunk, outcomes: Outcomes, simulation: int) -> str:
        seed = self._task.base_seed + (outcomes.first_id if self._task.block_size else simulation)
        call = describe_call(simulation, whole.values, simulation - whole.ids.start, seed)
        return f"In {call}:\n{explain(outcomes.failures[simulation])}"


def _unfinished(record: BatchRecord) -> list[range]:
    gaps, start = [], record.first_id
    for entry in sorted(record.results, key=lambda entry: entry["first_id"]):
        gaps.append(range(start, entry["first_id"]))
        start = entry["first_id"] + entry["count"]
    gaps.append(range(start, record.first_id + record.simulations))
    return [gap for gap in gaps if gap]


def _all_failed_before(journal: Journal, limit: int) -> bool:
    """By id, not by arrival: failures tend to come back before the slower successes."""
    entries = [
        entry
        for record in journal.records[:limit]
        for entry in record.results
        if entry["first_id"] < limit
    ]
    covered = sum(min(entry["count"], limit - entry["first_id"]) for entry in entries)
    return covered == limit and all(entry["failed"] == entry["count"] for entry in entries)


def _collect(replies: list[Reply], reply: Reply) -> None:
    if reply.error is not None:
        raise reply.error
    replies.append(reply)


def _agree(first: Outcomes, second: Outcomes) -> bool:
    """Up to the last digits, in which machines differ. They may tip a few rows of a block."""
    close = np.isclose(first.summaries, second.summaries, rtol=1e-6, atol=0, equal_nan=True)
    return bool(close.all(axis=1).mean() > 0.99)
