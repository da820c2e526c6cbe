"""One task's experience.

A row is an observation with the step that led to it, and a link back to the row before it in its episode.
So each frame is stored once, an episode's true last observation is there, and the newest steps of an
unfinished episode can be learnt from at once. A row is named by its slot in the ring.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.rl.replay import ReplayBuffer, Rows
from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.runtime.store.storage import Tree
from hpcrl.unizero.config.training import ReplaySettings
from hpcrl.unizero.learning.sum_tree import SumTree
from hpcrl.unizero.search.history import History
from hpcrl.unizero.tasks.task import Task

SMALLEST_PRIORITY = 1e-6
SWEPT_SHARE = 0.75  # The oldest part of the buffer.
SWEEP_AVERSION = 100.0
BOOKKEEPING_BYTES = 32  # For each row, beside its columns.
TARGETS = {"policy", "sampled_actions"}  # The columns that reanalysis changes.


class ReanalysedTargets(NamedTuple):
    """New targets for the steps that start from `slots`."""

    slots: Integers
    policies: Floats
    sampled_actions: Floats


def columns_of(task: Task, samples: int) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """Return the stored columns. `policy` and `sampled_actions` are of the search that chose `action`."""
    columns: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
        "back": ((), np.int32),  # How many rows back the one before is; 0 where an episode begins.
        "observation": (task.observation_shape, task.spaces.input_type),
        "action": ((task.action_width,), np.float32),
        "reward": ((), np.float32),
        "terminated": ((), np.bool_),
        "policy": ((task.choices or samples,), np.float32),
    }
    if task.spaces.masked:
        columns["mask"] = (task.choices,), np.bool_
    if not task.choices:
        columns["sampled_actions"] = (samples, task.action_width), np.float32
    return columns


def bytes_per_row(task: Task, samples: int) -> int:
    columns = columns_of(task, samples).values()
    return BOOKKEEPING_BYTES + sum(int(np.prod(shape)) * np.dtype(kind).itemsize for shape, kind in columns)


class Replay(ReplayBuffer):
    def __init__(self, task: Task, settings: ReplaySettings, samples: int) -> None:
        super().__init__(settings.capacity, columns_of(task, samples))
        self._settings, self.prioritised = settings, settings.priorities != "off"
        self.bytes_per_row, self.has_sampled_actions = bytes_per_row(task, samples), not task.choices
        self.steps = 0  # Rows that have a next one, and so can start a window.
        self._next = np.arange(self.capacity, dtype=np.int32)  # A row without one points at itself.
        self._tree = SumTree(self.capacity)
        self._priorities = np.zeros(self.capacity, np.float32)
        self._sweeps = np.zeros(self.capacity, np.int32)
        self._reanalysed = np.zeros(self.capacity, np.bool_)
        self._tails: dict[int, Integers] = {}

    def add_segments(self, segments: Mapping[str, NDArray[Any]], source: int) -> None:
        """Add the next rows [E, T, ...] of a source's E environments, one environment after another.

        `begins` marks the rows that begin an episode, and `error` is the search's at the row before.
        """
        envs, length = segments["begins"].shape
        numbers = self._added + np.arange(envs * length).reshape(envs, length)
        back = np.ones((envs, length), np.int64)
        back[:, 0] = numbers[:, 0] - self._tails.get(source, numbers[:, 0])
        back[segments["begins"] | (back >= self.capacity)] = 0
        self._tails[source] = numbers[:, -1]
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in segments.items()}
        self.add(rows | {"back": back.ravel()})

    def add(self, rows: Rows) -> None:
        count = min(len(rows["back"]), self.capacity)
        highest = 0.0
        if self._settings.priorities == "maximum":
            highest = self._priorities[: len(self)].max(initial=0)
        super().add(rows)
        numbers = np.arange(self._added - count, self._added)
        slots = numbers % self.capacity
        self.steps -= int(np.count_nonzero(self._next[slots] != slots))
        self._next[slots] = slots
        self._priorities[slots] = self._sweeps[slots] = self._reanalysed[slots] = 0
        self._tree.assign(slots, np.zeros(count))

        back = self["back"][slots]
        linked = (back > 0) & (back <= numbers - self._oldest)
        before = (slots - back)[linked] % self.capacity
        self._next[before] = slots[linked]
        self.steps += len(before)
        if self._settings.priorities == "error" and "error" in rows:
            self.prioritise(before, rows["error"][-count:][linked])
        else:
            self.prioritise(before, np.full(len(before), highest or 1.0))

    def prioritise(self, slots: Integers, errors: NDArray[np.floating]) -> None:
        self._set_priorities(slots, errors + SMALLEST_PRIORITY)

    def priorities(self, slots: Integers) -> Floats:
        return self._priorities[slots]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """Return distinct starts of windows, and their importance weights."""
        slots, weights = self._tree.draw(count, rng)
        return slots, ((weights / weights.min()) ** -self._settings.importance_exponent).astype(np.float32)

    def chains(self, starts: Integers, length: int) -> Integers:
        """Return [B, length]: each start and the rows after it. At an episode's end, the last one repeats."""
        chains = np.empty((length, len(starts)), np.int64)
        chains[0] = starts
        for step in range(1, length):
            chains[step] = self._next.take(chains[step - 1])
        return np.ascontiguousarray(chains.T)

    def history(self, slots: Integers, size: int) -> History:
        """Return what the policy saw at each of these rows, as far as it is still stored."""
        rows, lengths = slots[:, None].repeat(size, 1), np.ones(len(slots), np.int64)
        for place in reversed(range(size - 1)):
            later = rows[:, place + 1]
            back = self["back"][later]
            found = (back > 0) & (back <= (later - self._oldest) % self.capacity)
            rows[:, place] = np.where(found, later - back, later) % self.capacity
            lengths += found
        masks = self["mask"][slots] if "mask" in self._columns else None
        return History(self["observation"][rows], self["action"][rows], lengths, masks)

    def replace_targets(self, targets: ReanalysedTargets) -> None:
        rows = self._next[targets.slots]
        self["policy"][rows], self._reanalysed[rows] = targets.policies, True
        if self.has_sampled_actions:
            self["sampled_actions"][rows] = targets.sampled_actions

    def choose_sweep(self, window: int, rng: np.random.Generator) -> Integers:
        """Return the steps of some old segments that have been swept least; none while there are too few."""
        wanted, length = self._settings.sweep_windows * window, self._settings.segment
        first = math.ceil(self._oldest / length) * length
        starts = np.arange(first, self._oldest + int(SWEPT_SHARE * len(self)) - length + 1, length)
        if len(self) * SWEPT_SHARE <= wanted or not len(starts):
            return np.zeros(0, np.int64)
        # The largest of logit + Gumbel noise are a draw without replacement.
        logits = -SWEEP_AVERSION / len(starts) * self._sweeps[starts % self.capacity]
        chosen = starts[np.argsort(-logits - rng.gumbel(size=len(starts)))[: math.ceil(wanted / length)]]
        slots = (chosen[:, None] + np.arange(length)).ravel() % self.capacity
        self._sweeps[slots] += 1
        return slots[self._next[slots] != slots]

    def state(self, chunks: Chunks) -> Tree:
        """Write the new rows, and one more chunk for what has changed in the old ones. Return their names."""
        state: Tree = {"chunks": self.save(chunks), "changes": None}
        if self.prioritised or self._reanalysed.any():
            slots = self._newest_first(len(self))
            reanalysed = slots[self._reanalysed[slots]]
            changes: Tree = {"priorities": self._priorities[slots], "sweeps": self._sweeps[slots]}
            changes["reanalysed"] = self._reanalysed[slots]
            changes |= {name: self[name][reanalysed] for name in self._columns.keys() & TARGETS}
            state["changes"] = chunks.write(changes)
        return state

    def load(self, chunks: Chunks, state: Tree) -> None:
        gaps = self.restore(chunks, [state], 0, 1)
        for gap in gaps:
            self._cut_links(gap)
        if not (changes := state["changes"] and chunks.read(state["changes"])):
            return
        # They are listed from the newest row back, so they fit only as far as the last lost chunk.
        slots = self._newest_first(min(len(self) - max(gaps, default=0), len(changes["sweeps"])))
        self._sweeps[slots], self._reanalysed[slots] = (
            changes[n][: len(slots)] for n in ("sweeps", "reanalysed")
        )
        reanalysed = slots[self._reanalysed[slots]]
        for name in self._columns.keys() & TARGETS:
            self[name][reanalysed] = changes[name][: len(reanalysed)]
        starts = self._next[slots] != slots
        self._set_priorities(slots[starts], changes["priorities"][: len(slots)][starts])

    @property
    def _oldest(self) -> int:
        return self._added - len(self)

    def _cut_links(self, gap: int) -> None:
        """Make the rows that link back over a lost chunk, which lay before row `gap`, begin episodes."""
        slots = (self._oldest + np.arange(len(self))) % self.capacity
        earlier, later = slots[:gap], slots[gap:]
        self["back"][later[self["back"][later] > np.arange(len(later))]] = 0
        crossing = earlier[(self._next[earlier] - self._oldest) % self.capacity >= gap]
        self._next[crossing], self._priorities[crossing] = crossing, 0
        self._tree.assign(crossing, np.zeros(len(crossing)))
        self.steps -= len(crossing)

    def _newest_first(self, count: int) -> Integers:
        return (self._added - 1 - np.arange(count)) % self.capacity

    def _set_priorities(self, slots: Integers, priorities: NDArray[np.floating]) -> None:
        self._priorities[slots] = priorities
        exponent = self._settings.priority_exponent if self.prioritised else 0
        self._tree.assign(slots, self._priorities[slots].astype(np.float64) ** exponent)
