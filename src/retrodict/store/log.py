"""Append-only Arrow streams, with an index whose lines commit their records."""

import json
import zlib
from typing import Any, TypeAlias

import pyarrow as pa

from retrodict.errors import StoreError
from retrodict.store.folder import Folder

INDEX = "journal.jsonl"
STREAMS = ("points", "results", "combined")

# A line of the index: its stream, offset, size and crc32, and what the journal adds.
Entry: TypeAlias = dict[str, Any]


class Log:
    """A record counts once its line is whole and its bytes are there. What follows a bad record is
    ignored, so the log is always a prefix of what was written, wherever it was cut.
    """

    def __init__(self, folder: Folder, *, repair: bool = False) -> None:
        self._folder = folder
        self._schemas: dict[str, Any] = {}
        self._first_offsets: dict[str, int] = {}
        self._ends = dict.fromkeys(STREAMS, 0)
        self._index_end = 0
        self.entries: list[Entry] = []

        lines = folder.read(INDEX).split(b"\n")[:-1] if folder.size(INDEX) else []
        sizes = {stream: folder.size(_file(stream)) for stream in STREAMS}
        for line in lines:
            try:
                entry = json.loads(line)
                if entry["offset"] + entry["size"] > sizes[entry["stream"]]:
                    break
                if repair:
                    self._checked_bytes(entry)
            except (ValueError, KeyError, TypeError, StoreError):
                break
            self._admit(entry, len(line) + 1)
        if repair:
            self._cut_tails(keep_copy=len(lines) > len(self.entries) + 1)

    def append(self, stream: str, columns: dict[str, Any], facts: dict[str, Any]) -> Entry:
        record = pa.RecordBatch.from_pydict(columns)
        offset = self._ends[stream]
        if not offset:
            header = bytes(record.schema.serialize())
            self._folder.write_at(_file(stream), 0, header)
            self._schemas[stream], offset = record.schema, len(header)
        elif not record.schema.equals(self._schema(stream)):
            record = record.cast(self._schema(stream))
        content = memoryview(record.serialize()).cast("B")
        entry = {"stream": stream, **facts}
        entry |= {"offset": offset, "size": len(content), "crc32": zlib.crc32(content)}
        line = json.dumps(entry).encode() + b"\n"
        self._folder.write_at(_file(stream), offset, content)
        self._folder.write_at(INDEX, self._index_end, line)
        self._admit(entry, len(line))
        return entry

    def read(self, entry: Entry) -> Any:
        content = pa.py_buffer(self._checked_bytes(entry))
        record = pa.ipc.read_record_batch(content, self._schema(entry["stream"]))
        record.validate(full=True)
        return record

    def _admit(self, entry: Entry, line_size: int) -> None:
        self._first_offsets.setdefault(entry["stream"], entry["offset"])
        self._ends[entry["stream"]] = entry["offset"] + entry["size"]
        self._index_end += line_size
        self.entries.append(entry)

    def _schema(self, stream: str) -> Any:
        if stream not in self._schemas:
            header = self._folder.read(_file(stream), 0, self._first_offsets[stream])
            self._schemas[stream] = pa.ipc.read_schema(pa.py_buffer(header))
        return self._schemas[stream]

    def _checked_bytes(self, entry: Entry) -> bytes:
        name = _file(entry["stream"])
        content = self._folder.read(name, entry["offset"], entry["size"])
        if zlib.crc32(content) != entry["crc32"]:
            raise StoreError(
                f"{name} in {self._folder.path} is damaged at byte {entry['offset']}. Resuming "
                "the run repeats the simulations from there on."
            )
        return content

    def _cut_tails(self, *, keep_copy: bool) -> None:
        """More than a torn last record is damage, and is set aside rather than destroyed."""
        ends = {INDEX: self._index_end} | {_file(s): end for s, end in self._ends.items()}
        for name, end in ends.items():
            if keep_copy and self._folder.size(name) > end:
                self._folder.replace(f"damaged/{name}.from-{end}", self._folder.read(name, end))
            self._folder.truncate(name, end)


def _file(stream: str) -> str:
    return f"{stream}.arrows"
