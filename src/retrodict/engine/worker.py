"""The life of a worker process: load the task once, then run chunks until the parent goes."""

import fcntl
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from retrodict.engine.runner import Board, Runner


def serve(channel_descriptor: int, lifeline: int, board_descriptor: int) -> None:
    for descriptor in (channel_descriptor, lifeline, board_descriptor):
        os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    # A scheduler signals every process of a job. The parent decides what stops, so that the
    # simulation in hand is not recorded as a crash. Ignoring the signal would be inherited.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    channel = Connection(channel_descriptor)
    try:
        task = pickle.loads(channel.recv_bytes())
        runner = Runner(task, Board(task, mmap.mmap(board_descriptor, 0)))
    except Exception:
        channel.send(traceback.format_exc())
        return
    channel.send(None)
    while message := channel.recv_bytes():
        reply = runner.run(pickle.loads(message))
        sys.stdout.flush()
        channel.send(reply)


def _die_with_parent(lifeline: int) -> None:
    """When the parent's end of the pipe closes, kill this process and all that it started."""
    if hasattr(fcntl, "F_SETSIG"):
        # Linux does it itself, even while a simulator holds the interpreter's lock.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpgrp(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
