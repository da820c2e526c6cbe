"""Keeping each frame of a picture once in a replay buffer, however many observations show it.

A row holds the frame that its step ended on, and `previous`: how many rows back its episode's frame before
that lies. An episode's first frame has a row of its own, which is no transition.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.envs.parts import Part
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.errors import Fault

Rows = dict[str, NDArray[Any]]

FIRST, LOST = 0, -1  # The `previous` of an episode's first frame, and of one whose predecessor is gone.
MOST_DRAWS = 1000


class Pictures:
    """parts: the pictures of an observation, each of which stacks `frames` frames on one axis.

    axes: as `FrameStack.axes` has them.
    """

    def __init__(self, parts: Sequence[Part], frames: int, axes: Mapping[str, int]) -> None:
        self._frames = frames
        self._axes = [axes.get(part.name, axes.get("", -1)) % len(part.shape) for part in parts]
        self._names = [f"frames{number}" for number in range(len(parts))]
        self.columns: dict[str, tuple[tuple[int, ...], DTypeLike]] = {"previous": ((), np.int64)}
        for name, part, axis in zip(self._names, parts, self._axes, strict=True):
            shape = (*part.shape[:axis], part.shape[axis] // frames, *part.shape[axis + 1 :])
            self.columns[name] = shape, part.space.dtype
        self._newest: dict[Hashable, int] = {}  # The last row that each environment added, among all so far.

    def with_frames(self, rows: Rows, now: Sequence[NDArray[Any]], later: Sequence[NDArray[Any]]) -> Rows:
        """Return one environment's consecutive steps with their frames, given their pictures [T, ...]."""
        steps = np.arange(len(rows["ages"])).repeat(1 + (rows["ages"] == 0))
        is_first = np.append(steps[:-1] == steps[1:], False)
        rows = {name: column[steps] for name, column in rows.items()}
        rows["previous"] = np.where(is_first, FIRST, 1)
        for name, axis, before, after in zip(self._names, self._axes, now, later, strict=True):
            rows[name] = np.split(after, self._frames, axis + 1)[-1][steps]
            rows[name][is_first] = np.split(before, self._frames, axis + 1)[-1][steps[is_first]]
        return rows

    def link(self, rows: Rows, env: Hashable, added: int) -> None:
        """Point the first of an environment's rows to its last one, as they join `added` earlier ones."""
        if rows["previous"][0] != FIRST:
            rows["previous"][0] = added - self._newest[env] if env in self._newest else LOST
        self._newest[env] = added + len(rows["previous"]) - 1

    def unlink(self, buffer: ReplayBuffer, gap: int) -> None:
        """Cut the links across a lost chunk, which the row with the number `gap` follows."""
        later = np.arange(gap, len(buffer))
        buffer.put("previous", later[later - buffer.column("previous", later) < gap], LOST)

    def draw(self, buffer: ReplayBuffer, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return the numbers of uniformly drawn transitions, among those that have all their frames."""
        numbers = np.zeros(0, np.int64)
        for _ in range(MOST_DRAWS):
            drawn = rng.integers(len(buffer), size=2 * count)
            numbers = np.concatenate([numbers, drawn[self._histories(buffer, drawn)[1]]])
            if len(numbers) >= count:
                return numbers[:count]
        raise Fault(f"sac.buffer={buffer.capacity} holds hardly a step with all its frames. Raise it.")

    def take(self, buffer: ReplayBuffer, numbers: NDArray[np.int64]) -> tuple[list[Any], list[Any]]:
        """Return each picture [N, ...] of some transitions' observations, and of their next ones."""
        histories, _ = self._histories(buffer, numbers)
        now, later = [], []
        for name, axis in zip(self._names, self._axes, strict=True):
            frames = buffer.column(name, histories.clip(0))
            frames[histories < 0] = 0
            now.append(np.concatenate(frames[:-1], axis + 1))
            later.append(np.concatenate(frames[1:], axis + 1))
        return now, later

    def _histories(
        self, buffer: ReplayBuffer, numbers: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the rows [frames + 1, N] of some rows' frames, oldest first, and -1 before an episode.

        Also returns which of them are transitions whose frames are all there.
        """
        histories, is_whole = [numbers], buffer.column("previous", numbers) != FIRST
        for _ in range(self._frames):
            rows = histories[-1]
            previous = np.where(rows < 0, FIRST, buffer.column("previous", rows.clip(0)))
            is_whole &= (previous == FIRST) | ((previous != LOST) & (previous <= rows))
            histories.append(np.where(is_whole & (previous != FIRST), rows - previous, -1))
        return np.array(histories[::-1]), is_whole
