"""The observations of a rollout as it is collected: whole, or with each frame of their stacks kept once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class WholeObservations:
    """Keeps `rows` observations of each environment, in one array that every rollout uses again."""

    def __init__(self, rows: int, like: Array) -> None:
        self._rows = np.empty((rows, *like.shape), like.dtype)

    def put(self, row: int, observations: Array) -> None:
        self._rows[row] = observations

    def arrays(self) -> tuple[Array, None]:
        return self._rows, None


class StackedObservations:
    """Keeps observations whose first axis holds `depth` frames, oldest first.

    Frames are compared with the step before, so a reset or an environment that does not stack loses nothing.
    """

    def __init__(self, rows: int, like: Array, depth: int) -> None:
        self._numbers = np.empty((rows, len(like), depth), np.int32)
        self._last = like.reshape(len(like), depth, -1).copy()
        self._frames: list[Array] = []
        self._count = 0

    def put(self, row: int, observations: Array) -> None:
        """Take each environment's next observation. Row 0 begins a rollout."""
        stacks, numbers = observations.reshape(self._last.shape), self._numbers[row]
        is_new = np.ones(numbers.shape, np.bool_)
        if row:
            follows = (stacks[:, :-1] == self._last[:, 1:]).all((1, 2))
            is_new[follows, :-1] = False
            numbers[:, :-1] = self._numbers[row - 1, :, 1:]
        else:
            self._frames, self._count = [], 0
        frames = stacks[is_new]
        numbers[is_new] = self._count + np.arange(len(frames))
        self._frames.append(frames)
        self._count += len(frames)
        self._last[:] = stacks

    def arrays(self) -> tuple[Array, Array]:
        """Return the numbers [rows, B, depth] of the stacks' frames, and the flat frames."""
        return self._numbers, np.concatenate(self._frames)
