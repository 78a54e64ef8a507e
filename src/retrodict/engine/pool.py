"""Worker processes on this machine."""

from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait

import cloudpickle

from retrodict.engine.cpus import worker_environment
from retrodict.engine.slot import Crew, Slot, dismiss
from retrodict.engine.work import Activity, Backlog, Deliver, Reply, Task


class Pool:
    def __init__(self, task: Task, size: int, timeout: float | None) -> None:
        self._size = size
        self._crew = Crew.for_task(task, timeout, worker_environment(size))
        self._slots: list[Slot] = []

    def run(self, backlog: Backlog, deliver: Deliver, is_done: Callable[[], bool]) -> None:
        try:
            while not is_done() and (len(backlog) or self._busy()):
                self._hand_out(backlog)
                patience = min(slot.patience() for slot in self._slots)
                answering = wait([slot.channel for slot in self._slots], patience)
                for slot in list(self._slots):
                    ids, replies = slot.ids, slot.collect(slot.channel in answering)
                    if not slot.is_alive:
                        self._slots.remove(slot)
                    if replies:
                        backlog.settle(ids, replies)
                    for reply in replies:
                        deliver(reply)
            self._hand_out(backlog)
        except BaseException:
            self._rescue(deliver)
            raise

    def activity(self) -> list[Activity]:
        return [Activity(f"process {s.process.pid}", 1, s.running()) for s in list(self._slots)]

    def close(self) -> None:
        dismiss(self._slots)

    def _busy(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.ids]

    def _hand_out(self, backlog: Backlog) -> None:
        while len(self._slots) < min(self._size, len(self._busy()) + backlog.calls):
            self._slots.append(Slot(self._crew))
        for slot in self._slots:
            slot.load()
            if slot.is_free and len(backlog):
                chunk = backlog.take(self._size)
                slot.start(chunk.ids, cloudpickle.dumps(chunk))

    def _rescue(self, deliver: Deliver) -> None:
        """On the way out, stop the busy workers and keep what they have finished."""
        busy = self._busy()
        for slot in busy:
            self._slots.remove(slot)
            slot.kill()
        for slot in busy:
            with suppress(Exception):  # the reason for leaving matters more
                deliver(Reply(slot.finished_rows()))
