"""Named files of bytes, on disk or in memory, so that both kinds of run share one format."""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from retrodict.errors import StoreError

LOCK = "lock"
PARTIAL = ".partial"
_SECONDS_BETWEEN_SYNCS = 1.0


class Folder(ABC):
    path: Path | None = None

    @abstractmethod
    def size(self, name: str) -> int:
        """Zero for a file that is not there."""

    @abstractmethod
    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes: ...

    @abstractmethod
    def replace(self, name: str, content: bytes) -> None:
        """Write a whole file, so that a reader sees the old content or the new."""

    @abstractmethod
    def write_at(self, name: str, offset: int, content: bytes | memoryview) -> None: ...

    @abstractmethod
    def truncate(self, name: str, size: int) -> None: ...

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer."""
        yield


class MemoryFolder(Folder):
    def __init__(self) -> None:
        self._files: dict[str, bytearray] = {}

    def size(self, name: str) -> int:
        return len(self._files.get(name, b""))

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        return bytes(self._files[name][offset : None if size < 0 else offset + size])

    def replace(self, name: str, content: bytes) -> None:
        self._files[name] = bytearray(content)

    def write_at(self, name: str, offset: int, content: bytes | memoryview) -> None:
        self._files.setdefault(name, bytearray())[offset : offset + len(content)] = content

    def truncate(self, name: str, size: int) -> None:
        del self._files.setdefault(name, bytearray())[size:]


class DiskFolder(Folder):
    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._open: dict[str, FileIO] = {}
        self._unsynced: set[str] = set()
        self._synced_at = time.monotonic()

    def size(self, name: str) -> int:
        try:
            return self._inside(name).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        try:
            with self._inside(name).open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise StoreError(f"Cannot read {self.path / name}: {error.strerror}.") from error

    def replace(self, name: str, content: bytes) -> None:
        path = self._inside(name)
        partial = path.with_name(path.name + PARTIAL)
        with self._explained():
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)

    def write_at(self, name: str, offset: int, content: bytes | memoryview) -> None:
        with self._explained():
            file, rest = self._file(name), memoryview(content)
            file.seek(offset)
            while rest:
                rest = rest[file.write(rest) :]
            self._unsynced.add(name)
            # A killed process loses nothing that it wrote; syncing guards against a dead machine.
            if time.monotonic() - self._synced_at > _SECONDS_BETWEEN_SYNCS:
                self._sync()

    def truncate(self, name: str, size: int) -> None:
        if self.size(name) > size:
            with self._explained():
                self._file(name).truncate(size)

    @contextmanager
    def writing(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        # The kernel drops this lock with the process that holds it, so none is ever stale.
        lock = FileLock(self.path / LOCK)
        with self._explained():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=1)
            except Timeout:
                raise StoreError(
                    f"Another process is writing the run in {self.path}. Wait for it, stop it, or "
                    "choose another `out`. rd.load can read a run while it goes on."
                ) from None
        try:
            yield
            with self._explained():
                self._sync()
        finally:
            for file in self._open.values():
                with suppress(OSError):
                    file.close()
            self._open.clear()
            self._unsynced.clear()
            lock.release()

    def is_being_written(self) -> bool:
        """No file is made or changed, and a writer that is starting waits out the look."""
        try:
            with (self.path / LOCK).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _inside(self, name: str) -> Path:
        # Some names come from a stranger's files.
        if name.startswith("/") or ".." in name:
            raise StoreError(f"The run in {self.path} names a file outside itself: {name}.")
        return self.path / name

    def _file(self, name: str) -> FileIO:
        if name not in self._open:
            descriptor = os.open(self._inside(name), os.O_WRONLY | os.O_CREAT, 0o666)
            self._open[name] = FileIO(descriptor, "w")
        return self._open[name]

    def _sync(self) -> None:
        for name in sorted(self._unsynced):
            os.fsync(self._open[name].fileno())
        self._unsynced.clear()
        self._synced_at = time.monotonic()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot write the run in {self.path}: {error.strerror}. What was saved is safe. "
                "Once there is room on the disk and leave to write, the same call resumes it."
            ) from error
