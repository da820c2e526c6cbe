"""One job's hold on a run directory: a file lock, and status.json as a heartbeat where locks do not reach."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import STATUS_SECONDS, RunDirectory, holder_of, this_process


class Claim:
    """A job that finds another's name in status.json has lost the run, and must write no more."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.lost_to: str | None = None
        self._status: Callable[[], dict[str, Any]] | None = None  # None while nothing is held.
        self._undo: Callable[[], None] | None = None
        self._lock = threading.RLock()

    def take(self) -> None:
        """Hold the directory, or refuse if a live job does."""
        if self._status:
            return
        directory = self.directory
        directory.lock()
        earlier, file = directory.status(), directory.status_file
        starting = earlier | {"state": "running", "checkpoint_steps": directory.checkpoint_steps()}
        before = file.read_bytes() if earlier else None
        with self._lock:
            self._undo = lambda: write_atomically(file, before) if before else file.unlink(missing_ok=True)
            self._status = lambda: starting
            directory.write_status(starting)
        threading.Thread(target=self._beat, daemon=True).start()

    def report(self, status: Callable[[], dict[str, Any]]) -> None:
        """Write status.json now, and from then on, with what `status` returns."""
        with self._lock:
            self._status, self._undo = status, None
            self.refresh()

    def refresh(self) -> None:
        with self._lock, contextlib.suppress(Fault, UsageError):  # The next checkpoint reports a bad disk.
            if self._status and self._is_held():
                self.directory.write_status(self._status())

    def require_held(self) -> None:
        self.refresh()
        if self.lost_to:
            raise Fault(f"another job ({self.lost_to}) has taken over {self.directory.path}.")

    def release(self) -> None:
        """End the heartbeat. A job that never began to train leaves status.json as it found it."""
        with self._lock, contextlib.suppress(Fault, UsageError, OSError):
            undo, self._status, self._undo = self._undo, None, None
            if undo and self._is_held():
                undo()
        self.directory.unlock()

    def _is_held(self) -> bool:
        status = self.directory.status()
        if status and holder_of(status) != holder_of(this_process()):
            self.lost_to = holder_of(status)
        return not self.lost_to

    def _beat(self) -> None:
        while self._status:
            time.sleep(STATUS_SECONDS)
            self.refresh()
