"""One writer at a time, on any file system.

`flock` is exact, and ends with its process. But some network file systems lack it, and others
grant it on each host separately, so the writer also holds a lease: a file that it keeps touching.
"""

import errno
import fcntl
import logging
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from retrodict.errors import StoreError

if TYPE_CHECKING:
    from filelock import SoftFileLease

LOCK, LEASE = "lock", "lease"
LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 10
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class WriterLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: SoftFileLease | None = None
        self._confirmed_at = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lease = self._lease()
        with ExitStack() as stack:
            try:
                stack.enter_context(
                    FileLock(self._folder / LOCK, fallback_to_soft=False).acquire(timeout=1)
                )
                if self._is_from_this_host(lease):  # its holder would have had the flock too
                    lease.force_break()
            except Timeout:
                raise self._refusal() from None
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
            try:
                self._take(lease)
            except Timeout:
                raise self._refusal() from None
            stack.callback(lease.release)
            self._held, self._confirmed_at = lease, time.monotonic()
            stack.callback(setattr, self, "_held", None)
            yield

    def confirm(self) -> None:
        """Stop a writer that stalled for so long that another has taken its lease."""
        lease, now = self._held, time.monotonic()
        if lease is None or now - self._confirmed_at < LEASE_SECONDS / _RENEWALS_PER_LEASE:
            return
        owner = lease.owner
        if owner is None or owner.token != lease.token:
            raise StoreError(
                f"This process has lost its lease on the run in {self._folder}, which another may "
                "be writing, so it stops. What was saved is safe, and the same call resumes it."
            )
        self._confirmed_at = now

    def is_held(self) -> bool:
        """No file is made or changed, and a writer that is starting waits out the look."""
        is_flocked, renewed = self._is_flocked(), self._renewed_at()
        if is_flocked or renewed is None:
            return bool(is_flocked)
        lease = self._lease()
        if (owner := lease.owner) and self._is_from_this_host(lease):
            import psutil

            return is_flocked is None and psutil.pid_exists(owner.pid)
        return time.time() - renewed < LEASE_SECONDS

    def refuse_if_flocked(self) -> None:
        """The quick refusal. Only waiting tells whether the holder of a lease is alive."""
        if self._is_flocked():
            raise self._refusal()

    def _take(self, lease: "SoftFileLease") -> None:
        from filelock import Timeout

        try:
            lease.acquire(blocking=False)
        except Timeout:
            logging.getLogger("retrodict").warning(
                "Waiting up to %.0f s to see whether the last writer of %s is still running.",
                LEASE_SECONDS,
                self._folder,
            )
            before = self._renewed_at()
            lease.acquire(
                timeout=2 * LEASE_SECONDS,
                cancel_check=lambda: self._renewed_at() not in (before, None),
            )

    def _lease(self) -> "SoftFileLease":
        from filelock import SoftFileLease

        return SoftFileLease(
            self._folder / LEASE,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=LEASE_SECONDS / _RENEWALS_PER_LEASE,
            thread_local=False,
        )

    def _is_flocked(self) -> bool | None:
        """None where the file system cannot tell."""
        try:
            with (self._folder / LOCK).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        return False

    def _renewed_at(self) -> float | None:
        try:
            # Opening a file makes NFS fetch its attributes anew.
            with (path := self._folder / LEASE).open("rb"):
                return path.stat().st_mtime
        except OSError:
            return None

    @staticmethod
    def _is_from_this_host(lease: "SoftFileLease") -> bool:
        # In a container, filelock adds "?" and the process namespace to the host's name.
        owner = lease.owner
        return owner is not None and owner.hostname.partition("?")[0] == socket.gethostname()

    def _refusal(self) -> StoreError:
        return StoreError(
            f"Another process is writing the run in {self._folder}. Wait for it, stop it, or "
            "choose another `out`. rd.load can read a run while it goes on."
        )
