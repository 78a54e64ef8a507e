"""Worker processes on this machine, each of which can die or be killed without harming another."""

import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

import cloudpickle
import numpy as np

from retrodict.engine.cpus import worker_environment
from retrodict.engine.programs import put_away
from retrodict.engine.runner import Board, whole_call_failed
from retrodict.engine.work import Backlog, Chunk, Deliver, Reply, Task
from retrodict.errors import SimulationError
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

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The simulator cannot be sent to a worker process: {reason.strip()}\n"
            "Open files, connections and locks inside the simulator rather than around it, or "
            "run with workers=1 and no timeout."
        )


class Worker:
    def __init__(self, task: Task, environment: dict[str, str]) -> None:
        self.channel, far_channel = Pipe()
        far_lifeline, self._lifeline = os.pipe()
        with far_channel, tempfile.TemporaryFile() as file:
            file.write(bytes(Board.size(task)))
            file.flush()
            self.board = Board(task, mmap.mmap(file.fileno(), 0))
            descriptors = (far_channel.fileno(), far_lifeline, file.fileno())
            launch = json.dumps([list(map(str, sys.path)), descriptors, sys.argv[:1]])
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, launch],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        os.close(far_lifeline)
        self.has_task = self.is_ready = False
        self.chunk: Chunk | None = None
        self.sent_at = 0.0

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # a dead worker is dealt with when its channel is read
            self.channel.send_bytes(message)

    def start(self, chunk: Chunk) -> None:
        self.board.marks[Board.POSITION] = -1
        self.board.marks[Board.STARTED] = self.sent_at = time.monotonic()
        self.chunk = chunk
        self.send(cloudpickle.dumps(chunk))

    def kill(self) -> int:
        """End the worker and all that it started, and give its exit status."""
        status = kill_family(self.process)
        self.channel.close()
        os.close(self._lifeline)
        return status


class Pool:
    def __init__(self, task: Task, size: int, timeout: float | None) -> None:
        self._task, self._size, self._timeout = task, size, timeout
        try:
            self._pickled_task = cloudpickle.dumps(task)
        except Exception as error:
            raise CannotTravel(f"{type(error).__name__}: {error}") from error
        self._environment = worker_environment(size)
        self._workers: list[Worker] = []
        self._blameless_deaths = 0

    def run(self, backlog: Backlog, deliver: Deliver, is_done: Callable[[], bool]) -> None:
        try:
            while not is_done() and (len(backlog) or self._busy()):
                self._hand_out(backlog)
                answering = wait([w.channel for w in self._workers], self._patience())
                for worker in list(self._workers):
                    for reply in self._collect(worker, worker.channel in answering, backlog):
                        backlog.pace.note(reply.outcomes)
                        deliver(reply)
            self._hand_out(backlog)
        except BaseException:
            self._rescue(deliver)
            raise

    def close(self) -> None:
        idle = [worker for worker in self._workers if worker.is_ready and worker.chunk is None]
        try:
            # An idle worker leaves by itself, so that the simulator's own clean-up can run.
            for worker in idle:
                worker.send(b"")
            deadline = time.monotonic() + 1
            for worker in idle:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(max(deadline - time.monotonic(), 0))
        finally:
            while self._workers:
                self._workers.pop().kill()

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.chunk is not None]

    def _hand_out(self, backlog: Backlog) -> None:
        while len(self._workers) < min(self._size, len(self._busy()) + backlog.calls):
            self._workers.append(Worker(self._task, self._environment))
        for worker in self._workers:
            if not worker.has_task:
                worker.send(self._pickled_task)
                worker.has_task = True
            elif worker.is_ready and worker.chunk is None and len(backlog):
                worker.start(backlog.take(self._size))

    def _seconds_left(self, worker: Worker) -> float:
        if self._timeout is None or worker.chunk is None:
            return float("inf")
        allowed = self._timeout * (len(worker.chunk.ids) if self._task.block_size else 1)
        return worker.board.marks[Board.STARTED] + allowed - time.monotonic()

    def _patience(self) -> float:
        return max(0, min([_SECONDS_BETWEEN_CHECKS, *map(self._seconds_left, self._workers)]))

    def _collect(self, worker: Worker, has_news: bool, backlog: Backlog) -> list[Reply]:
        position = int(worker.board.marks[Board.POSITION])
        # A process that the simulator forked can hold a dead worker's channel open.
        if not has_news and worker.process.poll() is None:
            is_late = self._seconds_left(worker) <= 0 and position >= 0
            if is_late and not worker.channel.poll():
                return self._bury(worker, backlog, overdue_row=position)
            return []
        try:
            if not worker.channel.poll():
                raise EOFError
            message = worker.channel.recv()
        except (EOFError, OSError):
            return self._bury(worker, backlog)
        if worker.chunk is None:
            if message is not None:
                raise CannotTravel(message)
            worker.is_ready = True
            return []
        backlog.put_back(worker.chunk.ids[len(message.outcomes) :])
        worker.chunk, self._blameless_deaths = None, 0
        return [message]

    def _bury(
        self, worker: Worker, backlog: Backlog, overdue_row: int | None = None
    ) -> list[Reply]:
        """Blame the simulation that a dead worker was running, and save those that it finished."""
        self._workers.remove(worker)
        if overdue_row is None:
            with suppress(subprocess.TimeoutExpired):  # its channel closes just before it exits
                worker.process.wait(1)
        cause = cause_of_death(worker.kill())
        if not worker.is_ready:
            raise CannotTravel(f"a worker {cause} while loading it.")
        ids = worker.chunk.ids if worker.chunk else range(0)
        row = int(worker.board.marks[Board.POSITION])
        culprits = ids if self._task.block_size else ids[row : row + 1]
        if row < 0 or overdue_row not in (None, row):
            culprits = range(0)

        saved = self._finished_rows(worker)
        unsaved = ids[len(saved) :]
        if not culprits:
            self._blameless_deaths += 1
            if self._blameless_deaths > _MOST_BLAMELESS_DEATHS:
                raise SimulationError(f"Workers keep dying between simulations: the last {cause}.")
            backlog.put_back(unsaved)
            return [Reply(saved)]
        backlog.put_back(range(culprits.stop, ids.stop))
        backlog.put_back(range(unsaved.start, culprits.start))
        if overdue_row is None:
            failure = Failure("crash", f"the worker {cause}")
        else:
            failure = Failure("timeout", f"no result within the timeout of {self._timeout:g} s")
        blamed = whole_call_failed(culprits, failure, self._task)
        blamed.seconds = time.monotonic() - worker.board.marks[Board.STARTED]
        return [Reply(saved), Reply(put_away(self._task, blamed))]

    def _finished_rows(self, worker: Worker) -> Outcomes:
        """The successes that lead a chunk. Messages and raw outputs are lost with the worker."""
        count = max(int(worker.board.marks[Board.POSITION]), 0)
        if worker.chunk is None or self._task.keep_outputs:
            count = 0
        rows = worker.board.rows[:count]
        count = int(np.cumprod(np.isfinite(rows).all(axis=1)).sum())
        seconds = max(worker.board.marks[Board.STARTED] - worker.sent_at, 0.0)
        first_id = worker.chunk.ids.start if worker.chunk else 0
        return put_away(self._task, Outcomes(first_id, rows[:count].copy(), seconds=seconds))

    def _rescue(self, deliver: Deliver) -> None:
        """On the way out, stop the busy workers and keep what they have finished."""
        busy = self._busy()
        for worker in busy:
            self._workers.remove(worker)
            worker.kill()
        for worker in busy:
            with suppress(Exception):  # the reason for leaving matters more
                deliver(Reply(self._finished_rows(worker)))
