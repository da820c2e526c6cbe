"""The inference role: one network that evaluates the batches of a node's workers together.

KataGo (Wu 2019, arXiv:1902.10565) and SEED RL (Espeholt et al. 2020, arXiv:1910.06591) keep a GPU full so.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Weights
from hpcrl.rl.inference import Future, Inference, have_same_shapes
from hpcrl.rl.inference.shared import ANSWERED, TAKEN, WAITING, BatchShapes, SharedBatches, memory_fence
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop

MOST_UNDER_WAY = 2  # One batch is copied to a GPU while it works on the other.
SHORTEST_WAIT = 2e-4  # In seconds.


class _Batch(NamedTuple):
    slots: list[int]
    rows: list[int]
    future: Future
    began: float


class InferenceServer:
    """A batch starts once all workers of the last one have asked again.

    An idle network waits for the late ones as long as its last batch took, and no longer.

    newest: returns the update and the weights of a new publication, if one has come.
    build: returns a network, for the first weights and for any of other shapes.
    """

    def __init__(
        self,
        job: Job,
        shapes: BatchShapes,
        newest: Callable[[], tuple[int, Weights] | None],
        build: Callable[[Weights], Inference],
    ) -> None:
        self._job, self._shapes, self._newest, self._build = job, shapes, newest, build
        job.reserve_shared_memory(SharedBatches.size(shapes, len(job.served)))
        shape = len(job.served) * shapes.batches * shapes.rows, *shapes.input_shape
        self._buffers = deque(_input_buffer(job, shape, shapes.input_type) for _ in range(MOST_UNDER_WAY))
        self._network: Inference | None = None
        self._weights: Weights = {}
        self._under_way: deque[_Batch] = deque()
        self._expected: set[int] = set()  # The workers of the last batch.
        self._patience, self._start_by = SHORTEST_WAIT, math.inf
        self._name, self._positions = job.gpu or f"inference{job.index}", 0
        memory_fence()  # Compiles it, for the workers too.

    def run(self) -> Loop:
        shared = SharedBatches(self._job.shared_memory, self._shapes, len(self._job.served))
        while not shared.closed.all():
            if update := self._newest():
                self._load(update[1])
                shared.set_version(update[0])
            started = self._start_if_due(shared)
            answered = self._answer_if_done(shared)
            yield None if update or started or answered else IDLE

    def state(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        """Release the workers that wait for an answer, when a fault ends the run."""
        if len(self._job.shared_memory):
            SharedBatches(self._job.shared_memory, self._shapes, len(self._job.served)).leave()

    def _load(self, weights: Weights) -> None:
        if self._network and have_same_shapes(weights, self._weights):
            self._network.load(weights)
        else:
            for batch in self._under_way:  # They need the old network's memory.
                batch.future.result()
            self._network = self._build(weights)
        self._weights = weights

    def _start_if_due(self, shared: SharedBatches) -> bool:
        slots = [slot for slot, state in enumerate(shared.states.tolist()) if state == WAITING]
        if not slots or not self._network or len(self._under_way) == MOST_UNDER_WAY:
            return False
        workers, now = {slot // self._shapes.batches for slot in slots}, time.monotonic()
        if not self._under_way:
            self._start_by = min(self._start_by, now + self._patience)
        if now < self._start_by and not workers >= self._expected:
            return False
        memory_fence()
        shared.states[slots] = TAKEN
        rows = shared.rows[slots].tolist()
        self._buffers.rotate()
        inputs = self._buffers[0][: sum(rows)]
        np.concatenate([shared.inputs[slot, :n] for slot, n in zip(slots, rows, strict=True)], out=inputs)
        self._under_way.append(_Batch(slots, rows, self._network.submit(inputs), now))
        self._expected, self._start_by = workers, math.inf
        self._positions += len(inputs)
        self._job.metrics.average(**{f"{self._name}/batch": len(inputs)})
        self._job.metrics.record(**{f"{self._name}/positions": self._positions})
        return True

    def _answer_if_done(self, shared: SharedBatches) -> bool:
        if not self._under_way or not self._under_way[0].future.is_done():
            return False
        batch = self._under_way.popleft()
        # The workers may want only the first outputs.
        for target, outputs in zip(shared.outputs, batch.future.result(), strict=False):
            start = 0
            for slot, rows in zip(batch.slots, batch.rows, strict=True):
                target[slot, :rows] = outputs[start : start + rows]
                start += rows
        memory_fence()
        shared.states[batch.slots] = ANSWERED
        self._patience = max(SHORTEST_WAIT, time.monotonic() - batch.began)
        return True


def _input_buffer(job: Job, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    if job.device == "cpu":
        return np.zeros(shape, dtype)
    from hpcrl.nn.devices import pinned_array
    from hpcrl.nn.optim import torch_device

    torch_device(job.device, job.threads)  # Or pinning would open the first GPU as well.
    return pinned_array(shape, dtype)
