"""Finding the files that users name, and writing one so that a kill never leaves half of it."""

import contextlib
import functools
import os
from pathlib import Path

from hpcrl.runtime.errors import Fault, UsageError, file_error

PARTIAL = ".partial"

_started_in = Path()


def pin_directory() -> None:
    """Make relative paths mean the current directory from now on, even if an environment leaves it."""
    global _started_in
    with contextlib.suppress(FileNotFoundError):  # It has been deleted, and absolute paths still work.
        _started_in = Path.cwd()


def unpin_directory() -> None:
    """Go back to the pinned directory, and let relative paths follow the current one again."""
    global _started_in
    with contextlib.suppress(OSError):
        os.chdir(_started_in)
    _started_in = Path()


def user_path(name: str | os.PathLike[str]) -> Path:
    """Return the path that a user means by a name."""
    return _started_in / Path(name).expanduser()


def exists(path: Path) -> bool:
    """Tell whether a path exists. Unlike `os.path.exists`, it does not take a failing disk for a no."""
    try:
        path.stat()
    except OSError as error:
        if isinstance(problem := file_error(f"read {path}", error), Fault):
            raise problem from error
        return False
    except ValueError:
        return False
    return True


def write_atomically(
    path: Path, data: bytes | memoryview, *, durable: bool = True, private: bool = False
) -> None:
    """Replace the file. `durable` waits until it would survive a power cut. `private` keeps others out."""
    opener = functools.partial(os.open, mode=0o600 if private else 0o666)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=opener) as file:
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
    path = user_path(name)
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
