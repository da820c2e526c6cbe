"""A run directory's own records: who holds it, how it stands, its settings and its attempts."""

import contextlib
import errno
import fcntl
import json
import os
import socket
import time
from pathlib import Path
from typing import Any

from hpcrl.runtime.errors import UsageError, file_error
from hpcrl.runtime.store.files import exists, write_atomically

STATUS_SECONDS = 2.0  # A live job rewrites status.json this often, from a thread.
_SILENCE_SECONDS = 10 * STATUS_SECONDS
_LOCK_PATIENCE_SECONDS = 3.0  # Ranks outlive a killed launcher by a moment.


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the file's objects, less any line that a kill or a full disk cut short."""
    rows = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]


def write_json_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid()}


def holder_of(status: dict[str, Any]) -> str:
    return f"process {status.get('pid')} on {status.get('host')}"


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.best_file = self.path / "best.h5"
        self.status_file = self.path / "status.json"
        self._lock: int | None = None

    def attempts(self) -> list[dict[str, Any]]:
        return self._rows("attempts.jsonl")

    def metrics(self) -> list[dict[str, Any]]:
        return self._rows(self.metrics_file.name)

    def add_attempt(self, attempt: dict[str, Any]) -> None:
        write_json_lines(self.path / "attempts.jsonl", [*self.attempts(), attempt])

    def app(self) -> str | None:
        """Return the application whose run this is, or None if it holds no run."""
        attempts = self.attempts()
        return attempts[0]["app"] if attempts else None

    def given_keys(self) -> set[str] | None:
        """Return the settings that the user has ever given this run, or None if its start has no record."""
        attempts = self.attempts()
        if not attempts or "given" not in attempts[0]:
            return None
        return {key for attempt in attempts for key in attempt.get("given", ())}

    def checkpoint_steps(self) -> int | None:
        """Return the steps of the last checkpoint that status.json knows of."""
        status = self.status()
        saved_at_its_end = status.get("state") in ("finished", "stopped")
        return status.get("checkpoint_steps", status.get("steps", 0) if saved_at_its_end else None)

    def has_had_a_checkpoint(self) -> bool:
        return (
            self.checkpoint_steps() is not None
            or any(attempt["resumed_from"]["seconds"] for attempt in self.attempts())
            or any("checkpoint_seconds" in row for row in self.metrics())
        )

    def status(self) -> dict[str, Any]:
        return next(iter(self._rows(self.status_file.name)), {})

    def write_status(self, status: dict[str, Any]) -> None:
        data = json.dumps(status | this_process() | {"time": time.time()}).encode() + b"\n"
        write_atomically(self.status_file, data, durable=False)

    def lock(self) -> None:
        """Create the directory if need be, and lock it until `unlock`. Refuses if a job is live."""
        if self._lock is not None:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise file_error(f"write to run.dir={self.path}", error) from error
        patience = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while (locked := _try_lock(self._lock, fcntl.LOCK_EX)) is False and time.monotonic() < patience:
            time.sleep(0.1)
        if locked is False or self._holder_keeps_writing(locks_work=bool(locked)):
            status = self.status()
            holder = f" ({holder_of(status)})" if status else ""
            raise UsageError(f"{self.path} is in use by a live job{holder}. Stop it, or use another run.dir.")

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def is_live(self) -> bool:
        try:
            lock = os.open(self.path / ".lock", os.O_RDONLY)
        except OSError:
            return False
        try:
            free = _try_lock(lock, fcntl.LOCK_SH)
        finally:
            os.close(lock)
        return free is False or self._may_be_held_without_lock(self.status(), locks_work=bool(free))

    def _rows(self, name: str) -> list[dict[str, Any]]:
        path = self.path / name
        try:
            return read_json_lines(path) if exists(path) else []
        except OSError as error:
            raise file_error(f"read {path}", error) from error

    def _may_be_held_without_lock(self, status: dict[str, Any], *, locks_work: bool) -> bool:
        """Lustre and NFS may refuse locks, or keep them to one node. A fresh status.json then tells."""
        if status.get("state") != "running" or time.time() - status["time"] > _SILENCE_SECONDS:
            return False
        return not locks_work or status["host"] != socket.gethostname()

    def _holder_keeps_writing(self, *, locks_work: bool) -> bool:
        first, deadline = self.status(), time.monotonic() + _SILENCE_SECONDS
        while time.monotonic() < deadline:
            if not self._may_be_held_without_lock(status := self.status(), locks_work=locks_work):
                break
            if status != first:
                return True
            time.sleep(0.2)
        return False


def _try_lock(descriptor: int, mode: int) -> bool | None:
    """Return whether the lock was taken, or None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True
