"""The ranks of a job, and collectives among them that wait without spinning."""

import pickle
import time
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.runtime.comm import shared_memory, signals
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.world import Loop, Pause, Steps

if TYPE_CHECKING:
    from hpcrl.runtime.comm.hardware import Hardware
    from hpcrl.runtime.comm.mpi import Communicator, Request

T = TypeVar("T")

MOST_POLLS = 64
# A large collective is polled for so long before the first nap, which costs more than a round of it does.
SPIN_SECONDS, LARGE_BYTES = 5e-4, 2**14


class Backoff:
    """Naps that start short after any activity and grow while nothing happens."""

    def __init__(self, shortest: float = 2e-5) -> None:
        self._shortest = shortest
        self.reset()

    def reset(self) -> None:
        self._since = time.monotonic()

    def nap(self, *, transfer: bool) -> None:
        quiet = time.monotonic() - self._since
        # A collective takes many rounds, each of which waits for a poll, so those naps stay short longer.
        time.sleep(min(0.01 if quiet < 1 else 0.02, quiet / (100 if transfer else 8)) + self._shortest)


def finish(steps: Steps[T]) -> T:
    """Run a collective, or any work that yields, to its end outside the rank's loop."""
    backoff = Backoff()
    while True:
        try:
            if pause := next(steps):
                backoff.nap(transfer=pause is Pause.TRANSFER)
            else:
                backoff.reset()
        except StopIteration as end:
            return end.value


class Group:
    """Ranks that act together. Every member makes the same calls in the same order, with `yield from`.

    A group of one never yields, and needs no MPI.
    """

    def __init__(self, communicator: "Communicator | None" = None) -> None:
        self.communicator = communicator
        self.rank = communicator.rank if communicator else 0
        self.size = communicator.size if communicator else 1
        # A group of a study has its share of the job's hardware, and its faults end only its own trial.
        self.hardware: Sequence[Hardware] = ()

    def sum(self, array: NDArray[Any]) -> Steps[NDArray[Any]]:
        """Replace a contiguous array by its sum over the members, and return it."""
        if self.communicator:
            mine = array.copy()
            yield from _completion(self.communicator.start_sum(mine, array), array.nbytes)
        return array

    def mean(self, array: NDArray[Any]) -> Steps[NDArray[Any]]:
        if self.size > 1:
            yield from self.sum(array)
            array /= self.size
        return array

    def any(self, flag: bool) -> Steps[bool]:
        return bool((yield from self.sum(np.array([flag], np.int64)))[0])

    def barrier(self) -> Loop:
        if self.communicator:
            yield from _completion(self.communicator.start_barrier())

    def gather(self, value: T) -> Steps[list[T]]:
        """Return every member's value, in order, to every member."""
        if not self.communicator:
            return [value]
        mine = pickle.dumps(value, protocol=5)
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(mine)
        yield from self.sum(lengths)
        joined = np.empty(lengths.sum(), np.uint8)
        yield from _completion(self.communicator.start_gather(mine, joined, lengths.tolist()), joined.nbytes)
        return [pickle.loads(part.data) for part in np.split(joined, lengths.cumsum()[:-1])]

    def broadcast(self, value: T, root: int = 0) -> Steps[T]:
        values: list[Any] = yield from self.gather(value if self.rank == root else None)
        return values[root]

    def subgroup(self, ranks: Sequence[int]) -> "Group":
        """Return the group of these members. They alone call this, and it blocks until all have."""
        return Group(self.communicator.subset(ranks) if self.communicator and len(ranks) > 1 else None)

    def on_this_node(self) -> Steps["Group"]:
        """Return the members that share memory with this one."""
        yield from self.barrier()  # The call below spins, so arrive at it together.
        return Group(self.communicator.sharing_memory() if self.communicator else None)

    def shared_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Steps[NDArray[Any]]:
        """Return one array of zeros that all members of an `on_this_node()` group see."""
        if not self.communicator:
            return np.zeros(shape, dtype)
        yield from self.barrier()  # A kill would leave the file behind while a rank is awaited.
        size = max(1, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        memory = yield from shared_memory.allocate(size, self.gather, is_first=self.rank == 0)
        return np.ndarray(shape, dtype, buffer=memory)


def is_complete(request: "Request", size: int) -> bool:
    """Poll a transfer of `size` bytes. A poll may move only 8 KiB, so a large one gets several at once."""
    polls = min(MOST_POLLS, 1 + size // 2**14)
    return any(request.Test() for _ in range(polls))


def _completion(request: "Request", size: int = 0) -> Loop:
    naps_from = time.monotonic() + SPIN_SECONDS * (size >= LARGE_BYTES)
    try:
        while not (is_complete(request, size) or request.Test()):  # Open MPI reports completion a call late.
            if time.monotonic() >= naps_from:
                yield Pause.TRANSFER
    except GeneratorExit:
        _abandoned.append(request)
        raise


_abandoned: list["Request"] = []  # A collective cannot be cancelled, so its buffers must live on.


def describe_failure(error: BaseException, who: str) -> str:
    if isinstance(error, UsageError | Fault):
        return f"{who} failed: {error}"
    stack = "".join(traceback.format_exception(error)).rstrip()
    return f"{who} failed: {type(error).__name__}: {error}\n{stack}"


def on_every_rank(world: Group, action: Callable[[], T], *, doing: str) -> T:
    """Run `action` on each rank. If it raises on any, all raise the first rank's error."""
    result: Any = None
    problem: Exception | None = None
    try:
        result = action()
    except UsageError as error:
        problem = UsageError(str(error))
    except (Exception, SystemExit) as error:
        problem = Fault(describe_failure(error, f"rank {world.rank} ({doing})"))
    first = next(filter(None, finish(world.gather(problem))), None)
    if first:
        signals.ignore()
        finish(world.barrier())
        raise first
    return result


def on_one_rank(world: Group, rank: int, action: Callable[[], T], *, doing: str) -> T:
    """Run `action` on one rank, and give its result or its error to all."""
    result: Any = on_every_rank(world, lambda: action() if world.rank == rank else None, doing=doing)
    return finish(world.broadcast(result, rank))
