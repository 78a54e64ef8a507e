"""Noting what the workers are doing, from a thread, since the main one may be simulating."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from retrodict.engine.core import Engine
from retrodict.store.activity import remove_activity, save_activity
from retrodict.store.folder import DiskFolder, Folder

_SECONDS_BETWEEN_LOOKS = 2.0


@contextmanager
def watched(engine: Engine, folder: Folder) -> Iterator[None]:
    if not isinstance(folder, DiskFolder):
        yield
        return
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            save_activity(folder, _look_at(engine))

    remove_activity(folder)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        remove_activity(folder)


def _look_at(engine: Engine) -> dict[str, Any]:
    workers, oldest = engine.activity(), None
    if running := [(one, worker) for worker in workers for one in worker.running]:
        (simulation, seconds), worker = max(running, key=lambda pair: pair[0].seconds)
        oldest = {
            "id": simulation,
            "call": engine.describe(simulation),
            "worker": worker.name,
            "started": time.time() - seconds,
        }
    rows = [{"name": w.name, "slots": w.slots, "busy": len(w.running)} for w in workers]
    return {"workers": rows, "oldest": oldest}
