"""Exit statuses, and the errors that are reported without a traceback."""

import difflib
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

EXIT_FINISHED = 0
EXIT_FAULT = 1
EXIT_USAGE = 2
EXIT_STOPPED = 75


class UsageError(ValueError):
    """Bad settings or input. The message names the cause and the fix."""


class DamagedFile(UsageError):
    """A stored file is missing, cut short or fails its checksum."""


class Fault(RuntimeError):
    """A failure while running whose message says all there is to say."""


def say(text: str) -> None:
    """Write to standard error in one piece, so that ranks do not interleave."""
    try:
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
    except OSError:
        pass  # A full disk or a closed pipe under the log must not hide the exit status.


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
