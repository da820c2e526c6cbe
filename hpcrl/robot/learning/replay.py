"""SAC's replay, with goals relabelled in hindsight (Andrychowicz et al. 2017, arXiv:1707.01495).

With goals, an episode enters only once it has ended, in one piece, and each row knows how many follow it. A
new goal comes from those rows. The buffer drops its oldest rows first, so they are always still there.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.rl.learning.normalisation import INPUT_LIMIT
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.robot.protocol import Transitions
from hpcrl.robot.tasks.goals import Goals
from hpcrl.robot.tasks.point_shift import PointShift
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.runtime.store.storage import Tree

Rows = dict[str, NDArray[Any]]

LONGEST_EPISODE = 10_000  # One that goes on is stored in pieces, or nothing would ever be learnt from it.


class HindsightReplay:
    """Transitions from all collectors. Without `goals` it is a plain replay buffer.

    A plain one is sampled on the GPU of `device` if it fits. New goals need the environment, on the host,
    and those that a camera shows need its `shift`.
    """

    def __init__(
        self,
        capacity: int,
        inputs: int,
        actions: int,
        goals: Goals | None,
        device: str | None = None,
        shift: PointShift | None = None,
    ) -> None:
        columns: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
            "observations": ((inputs,), np.float32),
            "actions": ((actions,), np.float32),
            "rewards": ((), np.float32),
            "next_observations": ((inputs,), np.float32),
            "terminated": ((), np.bool_),
        }
        if goals:
            columns |= {"achieved_goals": ((goals.size,), np.float32), "ages": ((), np.int32)}
        if shift:
            columns["desired_goals"] = columns["previous_goals"] = columns["achieved_goals"]
        self._sent_columns = list(columns)
        if goals:
            columns["steps_left"] = (), np.int32
        row_bytes = sum(np.empty(shape, dtype).nbytes for shape, dtype in columns.values())
        require_memory(capacity * row_bytes, f"sac.buffer={capacity}")
        self._buffer, self._goals, self._shift = ReplayBuffer(capacity, columns), goals, shift
        # By collector and environment.
        self._unfinished: dict[tuple[int, int], list[Rows]] = defaultdict(list)
        self.on_device = None
        if device and not goals:
            import torch

            from hpcrl.rl.device_replay import DeviceReplay

            self.on_device = DeviceReplay.if_it_fits(self._buffer, dict, torch.device(device))

    def __len__(self) -> int:
        return len(self._buffer)

    def add(self, message: Transitions) -> None:
        for env in range(message.rewards.shape[1]):
            rows = {name: getattr(message, name)[:, env] for name in self._sent_columns}
            if not self._goals:
                self._buffer.add(rows)
                continue
            pieces, start = self._unfinished[message.collector, env], 0
            ends = message.terminated[:, env] | message.truncated[:, env]
            ends |= (rows["ages"] + 1) % LONGEST_EPISODE == 0
            for end in (np.flatnonzero(ends) + 1).tolist():
                self._add_episode(_concatenate([*pieces, _slice(rows, slice(start, end))]))
                pieces.clear()
                start = end
            if start < len(ends):
                pieces.append(_slice(rows, slice(start, None)))

    def sample(self, batches: int, size: int, relabelled: int, rng: np.random.Generator) -> dict[str, Any]:
        """Return `batches` times `size` rows. The first `relabelled` of each batch have new goals."""
        numbers = rng.integers(len(self), size=batches * size)
        if self.on_device:
            return self.on_device.take(numbers)
        rows = self._buffer.take(numbers)
        if relabelled:
            chosen = np.flatnonzero(np.arange(len(numbers)) % size < relabelled)
            later = numbers[chosen] + rng.integers(rows["steps_left"][chosen] + 1)
            assert self._goals
            relabel(rows, chosen, self._buffer.take(later)["achieved_goals"], self._goals, self._shift)
        if self._shift:
            rows["privileged"] = _true_goals(rows, self._shift)
        return rows

    def observations(self) -> NDArray[np.float32]:
        return self._buffer.take(np.arange(len(self)))["observations"]

    def state(self, chunks: Chunks) -> Tree:
        episodes = [_concatenate(pieces) for pieces in self._unfinished.values() if pieces]
        return {
            "chunks": self._buffer.save(chunks),
            "open": {str(n): rows for n, rows in enumerate(episodes)},
        }

    def restore(self, chunks: Chunks, state: Tree) -> None:
        """Refill from a `state()`. Episodes that were under way end where they stood, as at a time limit."""
        gaps = self._buffer.restore(chunks, [state], 0, 1)
        for gap in gaps if self._goals else ():  # So do those whose later rows were in a lost chunk.
            before = np.arange(max(0, gap - LONGEST_EPISODE), gap)
            steps_left = np.minimum(self._buffer.take(before)["steps_left"], gap - 1 - before)
            self._buffer.put("steps_left", before, steps_left)
        for rows in state["open"].values():
            self._add_episode(rows)

    def _add_episode(self, rows: Rows) -> None:
        self._buffer.add(rows | {"steps_left": np.arange(len(rows["rewards"]))[::-1]})


def relabel(
    rows: Rows,
    chosen: NDArray[np.intp],
    new_goals: NDArray[np.float32],
    goals: Goals,
    shift: PointShift | None = None,
) -> None:
    """Give the chosen rows these goals, and the rewards and endings that follow from them."""
    moves = shift(rows["desired_goals"][chosen], new_goals) if shift else np.float32(0)
    for name, steps_on in (("observations", 0), ("next_observations", 1)):
        ages = rows["ages"][chosen, None] + steps_on  # Frames from before the reset stay zero.
        if goals.columns is not None:
            for frames_back, columns in enumerate(goals.columns[::-1]):
                rows[name][chosen[:, None], columns] = new_goals * (ages >= frames_back)
        if goals.point_columns is not None:
            for frames_back, columns in enumerate(goals.point_columns[::-1]):
                rows[name][chosen[:, None], columns] += moves * (ages >= frames_back)
    if shift:
        rows["desired_goals"][chosen] = new_goals
    achieved = rows["achieved_goals"][chosen]
    rows["rewards"][chosen] = goals.reward(achieved, new_goals)
    if goals.terminated:
        rows["terminated"][chosen] = goals.terminated(achieved, new_goals)


def _true_goals(rows: Rows, shift: PointShift) -> NDArray[np.float32]:
    """Return the achieved and the desired goal [N, 2, 2 * size], before each step and after it.

    Most new goals lie where the object does. Critics that saw only the camera could take a hidden object
    for one at its goal, and the policy would gain by hiding it.
    """
    names = "previous_goals", "desired_goals", "achieved_goals", "desired_goals"
    goals = (np.stack([rows[name] for name in names], 1) - shift.centre) / shift.spread
    return goals.clip(-INPUT_LIMIT, INPUT_LIMIT).reshape(len(goals), 2, -1)


def _slice(rows: Rows, span: slice) -> Rows:
    return {name: column[span] for name, column in rows.items()}


def _concatenate(pieces: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
