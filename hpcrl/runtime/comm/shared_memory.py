"""Memory that the ranks of one node share. It goes back to the system with the last array that uses it.

MPI's own shared windows are freed by a collective call, which ranks cannot make after one has failed.
"""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Callable, Generator
from typing import Any

from hpcrl.runtime.errors import UsageError

FOLDER = "/dev/shm"

Gather = Callable[[Any], Generator[Any, None, list[Any]]]


def allocate(size: int, gather: Gather, *, is_first: bool) -> Generator[Any, None, mmap.mmap]:
    """Return `size` zero bytes that all ranks of a group see. `gather` is the group's own."""
    with contextlib.ExitStack() as afterwards:
        name = problem = None
        if is_first:
            try:
                file = afterwards.enter_context(tempfile.NamedTemporaryFile(prefix="hpcrl-", dir=FOLDER))
                name = file.name
            except OSError as error:
                problem = error.strerror
        name = (yield from gather(name))[0]
        if name:
            try:
                memory = _map(name, size)
            except OSError as error:
                problem = error.strerror
        problem = next(filter(None, (yield from gather(problem))), None)
    if problem:
        raise UsageError(
            f"the ranks of one node cannot share {size / 2**20:,.0f} MiB in {FOLDER} ({problem}). "
            "They must all see that folder, and it must have room."
        )
    return memory


def _map(name: str, size: int) -> mmap.mmap:
    with open(name, "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, size)  # Or a full folder would be a bus error later.
        return mmap.mmap(file.fileno(), size)
