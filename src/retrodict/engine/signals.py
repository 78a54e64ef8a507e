"""Ctrl-C and SIGTERM as exceptions that never land in the middle of a write."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(BaseException):
    """SIGTERM arrived. Not a SystemExit, which would pass for the simulator's own failure."""


class Signals:
    def __init__(self) -> None:
        self._is_held = False
        self._waiting: type[BaseException] | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Take over the signals whose handlers the user has left alone."""
        usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        is_main = threading.current_thread() is threading.main_thread()
        taken = [n for n, handler in usual.items() if is_main and signal.getsignal(n) == handler]
        for number in taken:
            signal.signal(number, self._on_signal)
        try:
            yield
        except Terminated:
            raise SystemExit(128 + signal.SIGTERM) from None
        finally:
            for number in taken:
                signal.signal(number, usual[number])  # type: ignore[arg-type]

    @contextmanager
    def held(self) -> Iterator[None]:
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
            waiting, self._waiting = self._waiting, None
            if waiting is not None:
                raise waiting

    def _on_signal(self, number: int, frame: Any) -> None:
        exception = KeyboardInterrupt if number == signal.SIGINT else Terminated
        if not self._is_held:
            raise exception
        self._waiting = exception
