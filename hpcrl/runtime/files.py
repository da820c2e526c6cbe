"""Writing a file so that a kill leaves the old one or the new one, never half of one."""

import contextlib
import os
from pathlib import Path

from hpcrl.runtime.errors import Fault

PARTIAL = ".partial"


def write_atomically(path: Path, data: bytes | memoryview, *, durable: bool = True) -> None:
    """Replace the file. `durable` also waits until it would survive a power cut."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise Fault(f"cannot write {path}: {error.strerror}.") from error
    if durable:
        with contextlib.suppress(OSError):  # Some network file systems cannot sync a directory.
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
