"""Copies that keep the user's files safe from a program, whatever its privileges."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from retrodict.errors import CannotSimulate
from retrodict.simulators.files import digest_of, new_file


def copy_inputs(folder: Path, files: Mapping[str, Path]) -> None:
    for name, original in files.items():
        shutil.copy2(original, new_file(folder, name))


class InputCache:
    """One process's copies of the inputs, linked into one simulation's folder after another.

    A file is copied again only after a program has altered it, so a large one costs little.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._as_copied: dict[Path, tuple[int, ...]] = {}

    def refresh(self, files: Mapping[str, Path]) -> list[Path]:
        """Make the copies that are missing or altered, and give them all."""
        copies = [self._folder / str(position) for position in range(len(files))]
        for copy, original in zip(copies, files.values(), strict=True):
            if not copy.exists() or _state(copy) != self._as_copied.get(copy):
                self._folder.mkdir(parents=True, exist_ok=True)
                copy.unlink(missing_ok=True)
                shutil.copy2(original, copy)  # with its old date, which any write then moves
                self._as_copied[copy] = _state(copy)
        return copies

    def copy_inputs(self, folder: Path, files: Mapping[str, Path]) -> None:
        for name, copy in zip(files, self.refresh(files), strict=True):
            try:
                new_file(folder, name).hardlink_to(copy)
            except OSError:  # a file system without hard links, or with no more for this file
                shutil.move(copy, folder / name)


def _state(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode


class Backups:
    """Of the files that a program is given in place, since a script looks for others beside it."""

    def __init__(self, files: Iterable[Path], folder: Path) -> None:
        self._folder = folder
        self._digests = {file: digest_of(file) for file in files}
        self.places = {f: folder / f"{digest}-{f.name}" for f, digest in self._digests.items()}
        try:
            for file, place in self.places.items():
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, place)
        except OSError as error:
            self.close()
            raise CannotSimulate(f"Cannot keep a copy of {file} in {folder}: {error}.") from error

    def close(self) -> None:
        """Remove the copies of the files that are as they were."""
        for file, place in self.places.items():
            if os.access(file, os.R_OK) and digest_of(file) == self._digests[file]:
                place.unlink(missing_ok=True)
        with suppress(OSError):
            self._folder.rmdir()
