"""Writing a file so that a kill leaves the old one or the new one, never half of one."""

import contextlib
import os
from pathlib import Path

from hpcrl.runtime.errors import Fault, UsageError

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


def output_path(name: str, *suffixes: str) -> Path:
    """Return where a command is to write its result. The suffix guards against arguments in a wrong order."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(
            f"{name} does not end in {' or '.join(suffixes)}. Name the file to write, as in out{suffixes[0]}."
        )
    return path


def write_output(path: Path, data: bytes) -> None:
    """Write a file that the user named, so a failure is bad input and not a fault."""
    try:
        write_atomically(path, data)
    except Fault as error:
        raise UsageError(f"{error} Choose another place for {path.name}.") from error
