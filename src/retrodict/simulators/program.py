"""What all simulators that are programs share: one process in one folder for each simulation."""

import copy
import logging
import os
import shlex
import shutil
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from retrodict.errors import CannotSimulate, ProblemError, SimulationError, listing, whole_number
from retrodict.problem.batching import as_dicts
from retrodict.simulators.files import PathLike, digest_of
from retrodict.simulators.processes import (
    BLAS_VARIABLES,
    STDERR,
    STDOUT,
    THREAD_VARIABLES,
    cause_of_death,
    run_program,
)
from retrodict.simulators.seeds import draw_small_seed

if TYPE_CHECKING:  # It brings SciPy, which a worker does not need.
    from retrodict.problem.prior import Prior

COMMAND = "command.txt"
OWN_FILES = (COMMAND, STDOUT, STDERR)

_THREAD_VARIABLES = (*BLAS_VARIABLES, *THREAD_VARIABLES, "JULIA_NUM_THREADS")
_TOLD_TO_STOP = (-signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGTERM, 128 + signal.SIGINT)
_TRIAL_POINTS = 200
_LOG_BYTES, _LOG_LINES = 1200, 12


class ProgramFailed(SimulationError):
    """One simulation gave no result."""


class ProgramCrashed(ProgramFailed):
    """A signal ended the program."""


class Program(ABC):
    def __init__(self, threads: int, keep: bool, scratch: PathLike | None) -> None:
        self.threads, self.keep = whole_number("threads", threads), bool(keep)
        self.scratch = None if scratch is None else Path(scratch).expanduser().absolute()
        # All that the results depend on, by names that hold when the project is moved.
        self.files: dict[str, Path] = {}
        self._load()

    @abstractmethod
    def _load(self) -> None:
        """Find and read the files, and refuse what cannot work."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """JSON for all but the files. "seeded" says whether the program is given its seed."""

    @abstractmethod
    def _check(self, points: list[dict[str, Any]]) -> Collection[str]:
        """Refuse parameters such as these if they cannot be passed on, and name those that are."""

    @abstractmethod
    def _prepare(self, params: Mapping[str, Any], seed: int, folder: Path) -> list[str]:
        """Put the inputs in the folder, and give the command."""

    def _environment(self, params: Mapping[str, Any], seed: int, folder: Path) -> dict[str, str]:
        return {}

    @abstractmethod
    def _read(self, folder: Path) -> Any:
        """The output of a program that has ended well."""

    def __call__(self, params: Mapping[str, Any], rng: np.random.Generator) -> Any:
        """One simulation outside a run, in a temporary folder that stays if it fails."""
        if self.scratch is not None:
            self.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="retrodict-", dir=self.scratch))
        stays = self.keep
        try:
            return self.reloaded().simulate(params, draw_small_seed(rng), folder)
        except ProgramFailed as failure:
            stays = True
            raise type(failure)(f"{failure}\n{account_of(folder)}") from None
        finally:
            if not stays:
                shutil.rmtree(folder, ignore_errors=True)

    def simulate(self, params: Mapping[str, Any], seed: int, folder: Path) -> Any:
        """One simulation in an empty folder, which is left as the program leaves it."""
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(self.threads))
        try:
            argv = self._prepare(params, seed, folder)
            environment |= {"PWD": str(folder)} | self._environment(params, seed, folder)
            (folder / COMMAND).write_bytes(os.fsencode(shlex.join(argv) + "\n"))
            status = run_program(argv, folder, environment)
        except OSError as error:
            raise CannotSimulate(
                f"Cannot start the program in {folder}: {error}. Check that the disk has room, and "
                "that the program runs on this machine: a script needs a valid #! line."
            ) from error
        except ProblemError as error:
            raise CannotSimulate(str(error)) from None
        if status in _TOLD_TO_STOP:
            # A scheduler signals every process of a job. Give ours time to reach the run, which
            # then stops without counting this as a failure.
            time.sleep(1)
        if status:
            failure = ProgramCrashed if status < 0 else ProgramFailed
            raise failure(f"the program {cause_of_death(status)}")
        return self._read(folder)

    def reloaded(self) -> Self:
        """A copy that stands for the files as they are now."""
        program = copy.copy(self)
        program._load()
        return program

    def fingerprint(self) -> dict[str, Any]:
        program = self.reloaded()
        digests = {f"file {name}": digest_of(path) for name, path in program.files.items()}
        return program._settings() | digests

    def check_prior(self, prior: "Prior") -> None:
        from retrodict.problem.prior import Derived, Fixed, Tied

        z = np.random.default_rng(0).normal(size=(_TRIAL_POINTS, prior.dimension))
        feasible = z[prior.feasible(z)]
        if not len(feasible):
            return
        used, entries = (
            self.reloaded()._check(list(as_dicts(prior.values(feasible)))),
            prior.entries,
        )
        if not any(isinstance(entry, Derived) for entry in entries.values()):
            leaders = {entry.other for entry in entries.values() if isinstance(entry, Tied)}
            unused = [
                name
                for name, entry in entries.items()
                if name not in {*used, *leaders} and not isinstance(entry, Fixed)
            ]
            if unused:
                logging.getLogger("retrodict").warning(
                    "The program is never given %s, so the data cannot inform that.",
                    listing(unused),
                )


def account_of(folder: Path) -> str:
    """What was run, where its files are, and the end of each log."""
    parts = [f"Folder: {folder}"]
    if command := _end_of(folder / COMMAND):
        parts.append(f"Command: {command}")
    for name in (STDOUT, STDERR):
        if text := _end_of(folder / name):
            parts.append(f"End of {name}:\n{text}")
    return "\n".join(parts)


def _end_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-_LOG_LINES:])
    except OSError:
        return ""
