"""Ranks that search one position together: the first owns the tree, and the others evaluate its leaves."""

from collections import deque
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.rl.inference import Future, Inference
from hpcrl.runtime.comm.group import Backoff, Group
from hpcrl.runtime.comm.transport import Transport

BATCHES_PER_HELPER = 2  # One to work on, and one on its way.


class RemoteInference:
    """The first rank's side. It never waits for a helper, so a slow one cannot cost it the clock."""

    def __init__(self, world: Group) -> None:
        self._transport = Transport(world)
        self._futures: dict[int, deque[Future]] = {rank: deque() for rank in range(1, world.size)}
        self._free = deque(list(self._futures) * BATCHES_PER_HELPER)
        self.evaluations = 0

    @property
    def has_room(self) -> bool:
        return bool(self._free)

    def submit(self, inputs: NDArray[np.uint8]) -> Future:
        """Send a batch to a helper. The future has no outputs until a `poll` finds them."""
        rank = self._free.popleft()
        self._futures[rank].append(Future())
        self._transport.send(rank, inputs.copy())
        return self._futures[rank][-1]

    def poll(self) -> None:
        for rank, (logits, values) in self._transport.arrivals():
            self._free.append(rank)
            self.evaluations += len(values)
            self._futures[rank].popleft().outputs = logits, values

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for rank in self._futures:
            self._transport.send(rank, None)
        self._transport.close()


def serve(world: Group, network: Inference) -> None:
    """Evaluate batches for the first rank until it dismisses us."""
    transport, backoff = Transport(world), Backoff()
    while True:
        for _, planes in list(transport.arrivals()):
            if planes is None:
                transport.close()
                return
            transport.send(0, tuple(network.submit(planes).result()))
            backoff.reset()
        backoff.nap(transfer=True)
