"""One worker process as its parent sees it. It can die or be killed without harming another."""

import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe

import cloudpickle
import numpy as np

from retrodict.engine.board import Board
from retrodict.engine.failures import whole_call_failed
from retrodict.engine.programs import put_away
from retrodict.engine.work import Reply, Running, Task
from retrodict.errors import SimulationError, listing
from retrodict.provenance.imported_state import ImportedState
from retrodict.simulators.processes import cause_of_death, kill_family
from retrodict.store.outcomes import Failure, Outcomes

# A fresh interpreter that never imports the user's script: no fork, and no need of a main guard.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], descriptors, sys.argv[:] = json.loads(sys.argv[1]); "
    "from retrodict.engine.worker import serve; serve(*descriptors)"
)
_MOST_BLAMELESS_DEATHS = 5
_SECONDS_BETWEEN_CHECKS = 0.5


class CannotTravel(SimulationError):
    """The simulator works only in the process that made it."""

    @classmethod
    def because(cls, reason: str) -> "CannotTravel":
        return cls(
            f"The simulator cannot be sent to a worker process: {reason.strip()}\n"
            "Open files, connections, locks and shared libraries inside the simulator rather than "
            "around it, or run with workers=1 and no timeout."
        )


class NotTheSameModel(CannotTravel):
    """In a worker it would give the posterior of another model."""

    @classmethod
    def because(cls, reason: str) -> "NotTheSameModel":
        return cls(
            f"The simulator is not the same in a worker as in this process: {reason}.\n"
            "A worker imports modules and native libraries afresh, without what the script has "
            "set in them. Make such settings inside the simulator or in the module's own file, "
            "or run with workers=1 and no timeout."
        )

    @classmethod
    def in_variables(cls, names: Iterable[str]) -> "NotTheSameModel":
        return cls.because(f"they differ in {listing(sorted(names))}")


@dataclass
class Crew:
    """What the slots of one machine have in common. Only their processes load the user's code."""

    outline: Task
    pickled_task: bytes  # with `state`
    state: ImportedState
    timeout: float | None
    path: list[str]
    argv: list[str]
    environment: dict[str, str]
    folder: str | None = None
    blameless_deaths: int = 0

    @classmethod
    def for_task(cls, task: Task, timeout: float | None, environment: dict[str, str]) -> "Crew":
        state = ImportedState.of(simulator=task.simulator, summary=task.summary, fixed=task.fixed)
        try:
            pickled = cloudpickle.dumps((task, state))
        except Exception as error:
            raise CannotTravel.because(f"{type(error).__name__}: {error}") from error
        path = list(map(str, sys.path))
        return cls(task.outline(), pickled, state, timeout, path, sys.argv[:1], environment)


class Slot:
    def __init__(self, crew: Crew) -> None:
        self._crew, self._task = crew, crew.outline
        self.channel, far_channel = Pipe()
        far_lifeline, self._lifeline = os.pipe()
        with far_channel, tempfile.TemporaryFile() as file:
            file.write(bytes(Board.size(self._task)))
            file.flush()
            self._board = Board(self._task, mmap.mmap(file.fileno(), 0))
            descriptors = (far_channel.fileno(), far_lifeline, file.fileno())
            launch = json.dumps([crew.path, descriptors, crew.argv])
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, launch],
                stdin=subprocess.DEVNULL,
                cwd=crew.folder,
                env=crew.environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        os.close(far_lifeline)
        self._has_task = self._is_ready = False
        self.ids = range(0)  # of the chunk in hand
        self._sent_at = 0.0

    @property
    def is_alive(self) -> bool:
        return not self.channel.closed

    @property
    def is_free(self) -> bool:
        return self._is_ready and not self.ids

    def load(self) -> None:
        """Send the task, once. A large one blocks until the process has started."""
        if not self._has_task:
            self.send(self._crew.pickled_task)
            self._has_task = True

    def start(self, ids: range, pickled_chunk: bytes) -> None:
        self._board.marks[Board.POSITION] = -1
        self._board.marks[Board.STARTED] = self._sent_at = time.monotonic()
        self.ids = ids
        self.send(pickled_chunk)

    def running(self) -> list[Running]:
        return self._board.running(self.ids)

    def patience(self) -> float:
        """For how long the channel may be waited on before the next `collect`."""
        return max(0, min(_SECONDS_BETWEEN_CHECKS, self._seconds_left()))

    def collect(self, has_news: bool) -> list[Reply]:
        """Nothing, or all that will come of the chunk in hand. The process may be dead after."""
        position = int(self._board.marks[Board.POSITION])
        # A process that the simulator forked can hold a dead worker's channel open.
        if not has_news and self.process.poll() is None:
            is_late = self._seconds_left() <= 0 and position >= 0
            if is_late and not self.channel.poll():
                return self._bury(overdue_row=position)
            return []
        try:
            if not self.channel.poll():
                raise EOFError
            message = self.channel.recv()
        except (EOFError, OSError):
            return self._bury()
        if not self.ids:
            if isinstance(message, set):
                raise NotTheSameModel.in_variables(message)
            if message is not None:
                raise CannotTravel.because(message)
            self._is_ready = True
            return []
        self.ids, self._crew.blameless_deaths = range(0), 0
        return [message]

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # a dead worker is dealt with when its channel is read
            self.channel.send_bytes(message)

    def kill(self) -> int:
        """End the process and all that it started, and give its exit status."""
        if self.is_alive:
            kill_family(self.process)
            self.channel.close()
            os.close(self._lifeline)
        return self.process.wait()

    def finished_rows(self) -> Outcomes:
        """The successes that lead a chunk. Messages and raw outputs are lost with the process."""
        marks = self._board.marks
        count = max(int(marks[Board.POSITION]), 0) if self.ids else 0
        rows = self._board.rows[: 0 if self._task.keep_outputs else count]
        count = int(np.cumprod(np.isfinite(rows).all(axis=1)).sum())
        seconds = max(marks[Board.STARTED] - self._sent_at, 0.0)
        return put_away(self._task, Outcomes(self.ids.start, rows[:count].copy(), seconds=seconds))

    def _seconds_left(self) -> float:
        if self._crew.timeout is None or not self.ids:
            return float("inf")
        allowed = self._crew.timeout * (len(self.ids) if self._task.block_size else 1)
        return self._board.marks[Board.STARTED] + allowed - time.monotonic()

    def _bury(self, overdue_row: int | None = None) -> list[Reply]:
        """Blame the simulation that a dead process was running, and save those that it finished."""
        if overdue_row is None:
            with suppress(subprocess.TimeoutExpired):  # its channel closes just before it exits
                self.process.wait(1)
        cause = cause_of_death(self.kill())
        if not self._is_ready:
            raise CannotTravel.because(f"a worker {cause} while loading it.")
        row = int(self._board.marks[Board.POSITION])
        culprits = self.ids if self._task.block_size else self.ids[row : row + 1]
        if row < 0 or overdue_row not in (None, row):
            culprits = range(0)

        saved = Reply(self.finished_rows())
        if not culprits:
            self._crew.blameless_deaths += 1
            if self._crew.blameless_deaths > _MOST_BLAMELESS_DEATHS:
                raise SimulationError(f"Workers keep dying between simulations: the last {cause}.")
            return [saved]
        if overdue_row is None:
            failure = Failure("crash", f"the worker {cause}")
        else:
            timeout = self._crew.timeout
            failure = Failure("timeout", f"no result within the timeout of {timeout:g} s")
        blamed = whole_call_failed(culprits, failure, self._task)
        blamed.seconds = time.monotonic() - self._board.marks[Board.STARTED]
        return [saved, Reply(put_away(self._task, blamed))]


def dismiss(slots: list[Slot]) -> None:
    """End them all. An idle one leaves by itself, so that the simulator's own clean-up can run."""
    idle = [slot for slot in slots if slot.is_free]
    try:
        for slot in idle:
            slot.send(b"")
        deadline = time.monotonic() + 1
        for slot in idle:
            with suppress(subprocess.TimeoutExpired):
                slot.process.wait(max(deadline - time.monotonic(), 0))
    finally:
        while slots:
            slots.pop().kill()
