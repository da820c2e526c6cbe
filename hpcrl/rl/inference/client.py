"""A worker's side of the inference role."""

import time
from collections import deque
from typing import Any

from numpy.typing import NDArray

from hpcrl.nn.arrays import Weights
from hpcrl.rl.inference import Future
from hpcrl.rl.inference.shared import ANSWERED, WAITING, BatchShapes, SharedBatches, memory_fence
from hpcrl.runtime.comm.group import Backoff
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.job import Job


class InferenceClient:
    """An `Inference` whose batches the node's inference role evaluates. The role loads the weights.

    Take the result of a batch before submitting more than `shapes.batches`. The role serves until `close`.
    """

    def __init__(self, job: Job, shapes: BatchShapes) -> None:
        self._job, self._shapes = job, shapes
        self._place = job.served.index(job.index)
        self._free = deque(range(self._place * shapes.batches, (self._place + 1) * shapes.batches))
        self._opened: SharedBatches | None = None

    @property
    def version(self) -> int | None:
        """Later batches get the weights of this update or a newer one. Submit none while it is None."""
        return self._shared.version

    def submit(self, inputs: NDArray[Any]) -> Future:
        shared, slot, rows = self._shared, self._free.popleft(), len(inputs)
        shared.inputs[slot, :rows], shared.rows[slot] = inputs, rows
        memory_fence()
        shared.states[slot] = WAITING

        def wait() -> None:
            if not future.outputs:
                self._wait_for(slot)
                future.outputs = tuple(outputs[slot, :rows].copy() for outputs in shared.outputs)
                self._free.append(slot)

        future = Future((), wait, lambda: bool(future.outputs) or shared.states[slot] == ANSWERED)
        return future

    def load(self, weights: Weights) -> None:
        raise TypeError("the inference role loads the weights")

    def close(self) -> None:
        self._shared.closed[self._place] = True

    @property
    def _shared(self) -> SharedBatches:
        if not self._opened:  # The memory is there only once all roles have been built.
            self._opened = SharedBatches(self._job.shared_memory, self._shapes, len(self._job.served))
        return self._opened

    def _wait_for(self, slot: int) -> None:
        began, backoff, states = time.monotonic(), Backoff(), self._shared.states
        while states[slot] != ANSWERED:
            if self._shared.role_has_left:
                raise Fault("the inference role has left, with a batch unanswered.")
            backoff.nap(transfer=False)
        memory_fence()
        self._job.waited += time.monotonic() - began
