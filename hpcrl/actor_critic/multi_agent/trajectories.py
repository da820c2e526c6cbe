"""The steps of the agents that share a policy, put in the order that the learner takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.masks import Masks
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.learning.moments import size_moments
from hpcrl.rl.on_policy.learning import returns
from hpcrl.rl.on_policy.policy import Sample
from hpcrl.rl.on_policy.rollouts import Rollout

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class AgentRollouts:
    """From an actor to its trainer: a rollout for each policy, as the fields of a `Rollout`."""

    number: int
    version: int
    steps: int  # Of the environments.
    by_policy: dict[str, dict[str, Any]]  # A checkpoint can hold no list of arrays.


class Trajectories:
    """Keeps a row for each decision. A seat is one agent in one of the games.

    A decision's reward is all that its agent earns until its next, so it is open until then. A rollout
    bootstraps from each open decision, and the next rollout learns from it.

    discount: that of the returns whose moments a rollout carries. None leaves them out.
    """

    def __init__(
        self, spaces: Spaces, memory_width: int, discount: float | None, *, clip_rewards: bool
    ) -> None:
        self._discount, self._clips_rewards, self._has_memory = discount, clip_rewards, memory_width > 0
        self._blank: Columns = {
            "observations": np.zeros((1, *spaces.input_shape), spaces.input_type),
            "actions": np.zeros((1, len(spaces.layout.components)), np.float32),
            "log_probs": np.zeros(1, np.float32),
            "masks": np.ones((1, spaces.layout.mask_size), np.bool_),
            "memory": np.zeros((1, memory_width), np.float32),
        }
        self._batches: list[Columns] = []
        self._seats: list[int] = []
        self._rewards: list[float] = []
        self._terminated: list[int] = []  # Rows, like the next.
        self._fillers: list[int] = []  # They only show where a step led, and reset a memory.
        self._open: dict[int, int] = {}  # The row of each seat's latest decision.

    def add(
        self, seats: list[int], observations: NDArray[Any], drawn: Sample, masks: Masks | None, memory: Any
    ) -> None:
        """Add a decision for each seat, with the memory from before it."""
        batch = {"observations": observations, "actions": drawn.actions, "log_probs": drawn.log_probs}
        batch |= {name: array for name, array in (("masks", masks), ("memory", memory)) if array is not None}
        self._open.update(zip(seats, self._add_rows(seats, batch), strict=True))

    def reward(self, seat: int, reward: float) -> None:
        """Pay a seat's latest decision. Before its first, nothing that it did has earned the reward."""
        if seat in self._open:
            self._rewards[self._open[seat]] += reward

    def is_open(self, seat: int) -> bool:
        return seat in self._open

    def terminate(self, seat: int) -> None:
        self._terminated.append(self._open[seat])
        if self._has_memory:
            self.truncate(seat, None)
        else:
            del self._open[seat]

    def truncate(self, seat: int, observation: NDArray[Any] | None) -> None:
        """End a seat's episode at an observation [1, ...], whose value stands for the rest."""
        del self._open[seat]
        self._fillers += self._add_rows([seat], {} if observation is None else {"observations": observation})

    def take(self, number: int, version: int) -> Rollout:
        """Return the closed decisions: in one column, or with a memory in one for each seat."""
        if not self._seats:
            self._fillers += self._add_rows([0], {})
        rows = self._rows()
        seats, still_open = np.array(self._seats), np.array(list(self._open.values()), np.int64)
        carried = {name: rows[name][still_open] for name in self._blank if name in rows}
        rewards = [self._rewards[row] for row in still_open]
        rows["valid"][self._fillers] = rows["valid"][still_open] = False
        rows["terminated"][self._terminated] = True
        rows["rewards"][still_open] = 0
        self._batches, self._seats, self._rewards, self._terminated, self._fillers = [], [], [], [], []
        if open_seats := list(self._open):
            self._open = dict(zip(open_seats, self._add_rows(open_seats, carried), strict=True))
            self._rewards = rewards
        return self._rollout(number, version, rows, seats)

    def _add_rows(self, seats: list[int], batch: Columns) -> range:
        self._batches.append(batch | {"seats": np.array(seats)})
        self._seats += seats
        self._rewards += [0.0] * len(seats)
        return range(len(self._seats) - len(seats), len(self._seats))

    def _rows(self) -> Columns:
        rows = {}
        for name, blank in self._blank.items():
            if name == "masks" and not any(name in batch for batch in self._batches):
                continue
            rows[name] = np.concatenate(
                [
                    batch[name] if name in batch else blank.repeat(len(batch["seats"]), 0)
                    for batch in self._batches
                ]
            )
        rewards, count = np.array(self._rewards, np.float32), len(self._seats)
        rows["rewards"] = rewards.clip(-1, 1) if self._clips_rewards else rewards
        return rows | {"valid": np.ones(count, np.bool_), "terminated": np.zeros(count, np.bool_)}

    def _rollout(self, number: int, version: int, rows: Columns, seats: NDArray[np.int64]) -> Rollout:
        order = np.argsort(seats, kind="stable")
        counts = np.unique(seats, return_counts=True)[1] if self._has_memory else np.array([len(seats)])
        steps = np.arange(counts.max() + 1)[:, None]
        places = order[np.cumsum(counts) - counts + np.minimum(steps, counts - 1)]  # [T + 1, B]
        own = {
            name: column[places[:-1]]
            for name, column in rows.items()
            if name not in ("observations", "memory")
        }
        own["valid"] &= steps[:-1] < counts
        memory = rows["memory"][places[0]] if self._has_memory else None
        rollout = Rollout(number, version, rows["observations"][places], **own, memory=memory)
        if self._discount is None:
            return rollout
        discounts = ~rollout.terminated * np.float32(self._discount)
        values = np.zeros(places.shape, np.float32)
        totals, _ = returns.gae(returns.Trajectories(rollout.rewards, discounts, values, rollout.valid), 1.0)
        return replace(rollout, return_moments=size_moments(totals))


def padded(rollout: Rollout, steps: int) -> Rollout:
    """Return a rollout of so many steps, by repeating its last as steps that are not valid."""
    if not (more := steps - len(rollout.valid)):
        return rollout
    names = "observations", "actions", "log_probs", "rewards", "terminated", "masks"
    columns = {name: column for name in names if (column := getattr(rollout, name)) is not None}
    longer: Any = {
        name: np.concatenate([column, column[-1:].repeat(more, 0)]) for name, column in columns.items()
    }
    return replace(rollout, **longer, valid=np.pad(rollout.valid, [(0, more), (0, 0)]))
