"""Exit statuses, and the errors that are reported without a traceback."""

import contextlib
import difflib
import errno
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

EXIT_FINISHED = 0
EXIT_FAULT = 1
EXIT_USAGE = 2
EXIT_STOPPED = 75

# These come from the path that was given. Any other, such as EIO or ESTALE, may be over by the next start.
_PATH_ERRORS = {
    errno.ENOENT,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENAMETOOLONG,
    errno.ELOOP,
    errno.EINVAL,
    errno.ENXIO,
}


_log: ContextVar[TextIO | None] = ContextVar("log", default=None)


class UsageError(ValueError):
    """Bad settings or input. The message names the cause and the fix."""


class DamagedFile(UsageError):
    """A stored file is missing, cut short or fails its checksum."""


class Fault(RuntimeError):
    """A failure while running whose message says all there is to say."""


def file_error(doing: str, error: OSError) -> UsageError | Fault:
    """Return bad input if the path is to blame, and otherwise a fault, after which a job is requeued."""
    kind = UsageError if error.errno in _PATH_ERRORS else Fault
    return kind(f"cannot {doing}: {error.strerror}.")


def say(text: str) -> None:
    """Write to standard error in one piece, so that ranks do not interleave."""
    stream = _log.get() or sys.stderr
    try:
        stream.write(text + "\n")
        stream.flush()
    except OSError:
        pass  # A full disk or a closed pipe under the log must not hide the exit status.


say_once = functools.cache(say)


@contextlib.contextmanager
def say_to(log: TextIO) -> Iterator[None]:
    """Have this thread say things in a log, for the length of a block. Other threads are left as they are."""
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


def close_or_warn(env: Any) -> None:
    """Close an environment. Its work is done, so a failure must not cost the run's last checkpoint."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        say_once(f"warning: closing an environment raised {type(error).__name__}: {error}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return 'Did you mean ...?' with the nearest known word."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or explain how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{module} is needed and cannot be imported ({error}). {install_line(extra)}"
        ) from error


def install_line(extra: str) -> str:
    """An installed copy has no project root, and pip takes its extras from what it has recorded."""
    if (Path(__file__).parents[2] / "setup.cfg").exists():
        return f"From the project's root, run: pip install '.[{extra}]'"
    return f"Run: {sys.executable} -m pip install 'hpcrl[{extra}]'"
