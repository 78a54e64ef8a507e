"""Every batch of points, written before it is sent, and every result, written as it arrives."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from retrodict.arrays import Array, Floats, Mask
from retrodict.problem.layout import rebuild_layout
from retrodict.problem.proposal import Points, Proposal
from retrodict.store import codecs
from retrodict.store.folder import Folder
from retrodict.store.log import INDEX, Entry, Log
from retrodict.store.outcomes import Failure, Outcomes, RawOutput

_PRIOR = "prior"


@dataclass(frozen=True)
class Batch:
    """Points and what they gave: one row a point, its replicates already combined."""

    index: int
    stage: int
    points: Points
    summaries: Floats  # NaN where the point failed
    banked_parameters: dict[str, Array] | None = None

    @property
    def z(self) -> Floats:
        return self.points.z

    @cached_property
    def ok(self) -> Mask:
        return np.asarray(np.isfinite(self.summaries).all(axis=1))


@dataclass
class BatchRecord:
    """What the index says of a batch. Its ids run from `first_id`, point by point."""

    entry: Entry
    first_id: int
    simulations: int
    stage: int
    step: int
    results: list[Entry] = field(default_factory=list)
    combined: Entry | None = None
    finished: int = 0
    failed: int = 0

    @property
    def is_complete(self) -> bool:
        is_combined = self.combined is not None or self.entry["points"] == self.simulations
        return self.finished == self.simulations and is_combined


class Journal:
    def __init__(self, folder: Folder, *, repair: bool = False) -> None:
        self._folder = folder
        self._log = Log(folder, repair=repair)
        self._latest_proposal: tuple[str, Proposal] = (_PRIOR, Proposal())
        self._recent_proposals: deque[tuple[str, Proposal]] = deque(maxlen=8)
        self.records: list[BatchRecord] = []
        self.finished = self.failed = 0
        self.simulator_seconds = 0.0
        self.ignored: set[str] = set()
        for entry in self._log.entries:
            self._admit(entry)

    @classmethod
    def cleared(cls, folder: Folder) -> "Journal":
        folder.truncate(INDEX, 0)
        return cls(folder, repair=True)

    @property
    def issued(self) -> int:
        """The number of simulations that batches have claimed, finished or not."""
        return self.issued_before(len(self.records))

    def issued_before(self, batch: int) -> int:
        record = self.records[batch - 1] if batch else None
        return record.first_id + record.simulations if record else 0

    def add_points(
        self, points: Points, table: Mapping[str, Array], replicates: int, stage: int, step: int
    ) -> None:
        n = len(points.z)
        columns = {
            "id": self.issued + replicates * np.arange(n),
            "stage": np.full(n, stage, np.int32),
            "z": codecs.matrix_column(points.z),
            "parameters": codecs.struct_column(table),
        }
        facts = {
            "first_id": self.issued,
            "points": n,
            "simulations": n * replicates,
            "stage": stage,
            "step": step,
            "proposal": self._save_proposal(points.proposal),
            "discarded": points.discarded,
        }
        self._admit(self._log.append("points", columns, facts))

    def add_results(self, batch: int, outcomes: Outcomes) -> None:
        def sparse(by_id: Mapping[int, Any], part: int, arrow_type: Any) -> Any:
            if not by_id:
                return pa.nulls(len(outcomes), arrow_type)
            ids = outcomes.ids.tolist()
            return pa.array([by_id[i][part] if i in by_id else None for i in ids], arrow_type)

        columns = {
            "id": outcomes.ids,
            "summaries": codecs.matrix_column(outcomes.summaries),
            "failure": sparse(outcomes.failures, 0, pa.string()),
            "message": sparse(outcomes.failures, 1, pa.string()),
            "traceback": sparse(outcomes.failures, 2, pa.string()),
            "output_layout": sparse(outcomes.outputs, 0, pa.string()),
            "output": sparse(outcomes.outputs, 1, pa.list_(pa.float64())),
        }
        facts: dict[str, Any] = {
            "batch": batch,
            "first_id": outcomes.first_id,
            "count": len(outcomes),
            "failed": len(outcomes.failures),
            "seconds": round(outcomes.seconds, 6),
        }
        if newly_ignored := sorted(outcomes.ignored - self.ignored):
            facts["ignored"] = newly_ignored
        self._admit(self._log.append("results", columns, facts))

    def add_combined(self, batch: int, summaries: Floats) -> None:
        record = self.records[batch]
        step = record.simulations // len(summaries)
        columns = {
            "id": record.first_id + step * np.arange(len(summaries)),
            "summaries": codecs.matrix_column(summaries),
        }
        self._admit(self._log.append("combined", columns, {"batch": batch}))

    def points(self, batch: int) -> Points:
        entry = self.records[batch].entry
        z = codecs.column_matrix(self._log.read(entry)["z"])
        return Points(z, self.proposal(batch), entry["discarded"])

    def proposal(self, batch: int) -> Proposal | None:
        name = self.records[batch].entry["proposal"]
        if name in (None, _PRIOR):
            return Proposal() if name else None
        if name != self._latest_proposal[0]:
            proposal = dict(self._recent_proposals).get(name) or Proposal.from_arrays(
                codecs.from_npz(self._folder.read(name))
            )
            self._latest_proposal = (name, proposal)
        return self._latest_proposal[1]

    def parameters(self, batch: int) -> dict[str, Array]:
        """The parameter values of each point, as flat columns."""
        return codecs.column_struct(self._log.read(self.records[batch].entry)["parameters"])

    def outcomes(self, batch: int) -> Iterator[Outcomes]:
        """The results of a batch so far, in order of id."""
        for entry in sorted(self.records[batch].results, key=lambda entry: entry["first_id"]):
            yield self.read_outcomes(entry)

    def read_outcomes(self, entry: Entry) -> Outcomes:
        record, first = self._log.read(entry), entry["first_id"]
        outcomes = Outcomes(
            first, codecs.column_matrix(record["summaries"]), seconds=entry["seconds"]
        )
        if entry["failed"]:
            texts = (record[name].to_pylist() for name in ("failure", "message", "traceback"))
            rows = enumerate(zip(*texts, strict=True), first)
            outcomes.failures = {i: Failure(*row) for i, row in rows if row[0] is not None}
        if record["output"].null_count < len(record):
            layouts = enumerate(record["output_layout"].to_pylist())
            outcomes.outputs = {
                first + row: RawOutput(layout, record["output"][row].values.to_numpy())
                for row, layout in layouts
                if layout is not None
            }
        return outcomes

    def batch(self, index: int) -> Batch:
        """A complete batch."""
        record = self.records[index]
        entries = [record.combined] if record.combined else record.results
        parts = sorted(entries, key=lambda entry: entry.get("first_id", 0))
        summaries = [codecs.column_matrix(self._log.read(entry)["summaries"]) for entry in parts]
        return Batch(index, record.stage, self.points(index), np.concatenate(summaries))

    def batches(self, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """The complete batches, one in memory at a time."""
        for index in range(len(self.records))[start:stop]:
            if self.records[index].is_complete:
                yield self.batch(index)

    def finished_part(self, index: int) -> Batch:
        """A batch or, if it is incomplete, its points up to the first that has no result."""
        record, points = self.records[index], self.points(index)
        if record.is_complete:
            return self.batch(index)
        parts, next_id = [], record.first_id
        for outcomes in self.outcomes(index) if record.simulations == len(points.z) else ():
            if outcomes.first_id != next_id:
                break
            parts.append(outcomes.summaries)
            next_id += len(outcomes)
        if not parts:
            return Batch(index, record.stage, Points(points.z[:0]), np.empty((0, 0)))
        head = points.split_off(len(points.z) - (next_id - record.first_id))[0]
        return Batch(index, record.stage, head, np.concatenate(parts))

    def _save_proposal(self, proposal: Proposal | None) -> str | None:
        if proposal is None or proposal.mixture is None:
            return _PRIOR if proposal else None
        name, latest = self._latest_proposal
        arrays, earlier = proposal.as_arrays(), latest.as_arrays()
        if not earlier or not all(np.array_equal(arrays[key], earlier[key]) for key in arrays):
            name = f"proposals/{len(self.records):06}.npz"
            self._folder.replace(name, codecs.to_npz(arrays))
            self._latest_proposal = (name, proposal)
            self._recent_proposals.append(self._latest_proposal)
        return name

    def _admit(self, entry: Entry) -> None:
        if entry["stream"] == "points":
            facts = (entry[key] for key in ("first_id", "simulations", "stage", "step"))
            self.records.append(BatchRecord(entry, *facts))
            return
        record = self.records[entry["batch"]]
        if entry["stream"] == "combined":
            record.combined = entry
            return
        record.results.append(entry)
        record.finished += entry["count"]
        record.failed += entry["failed"]
        self.finished += entry["count"]
        self.failed += entry["failed"]
        self.simulator_seconds += entry["seconds"]
        self.ignored.update(entry.get("ignored", ()))


def read_output(output: RawOutput) -> Any:
    """A kept output in the form that the simulator gave it, its numbers as floats."""
    return rebuild_layout(json.loads(output.layout)).read(output.values)
