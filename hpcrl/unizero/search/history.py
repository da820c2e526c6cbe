"""What a policy remembers of the episodes that it is playing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats, Integers
from hpcrl.unizero.tasks.task import Task


class History:
    """The last C observations of each of B episodes, newest last, with the action that led to each."""

    def __init__(
        self, observations: NDArray[Any], actions: Floats, lengths: Integers, masks: Masks | None = None
    ) -> None:
        self.observations, self.actions, self.lengths = observations, actions, lengths
        self.masks = masks  # Of the newest observations.
        self.next_actions: Floats = np.zeros_like(actions[:, 0])  # Chosen at the newest observations.
        self.latents: Floats | None = None  # By the weights of `encoded_by`, less the last `unencoded`.
        self.encoded_by: object = None
        self.unencoded = 0

    @classmethod
    def empty(cls, task: Task, episodes: int, size: int) -> "History":
        observations = np.zeros((episodes, size, *task.observation_shape), task.spaces.input_type)
        actions = np.zeros((episodes, size, task.action_width), np.float32)
        return cls(observations, actions, np.zeros(episodes, np.int64))

    def push(
        self,
        observations: NDArray[Any],
        actions: Floats,
        first: NDArray[np.bool_] | bool,
        masks: Masks | None = None,
    ) -> None:
        """Add an observation to each episode. Where it is the `first`, what came before is forgotten."""
        for steps in (self.observations, self.actions, self.latents):
            if steps is not None:
                steps[:, :-1] = steps[:, 1:]
        self.observations[:, -1], self.actions[:, -1] = observations, actions
        self.lengths = np.where(first, 1, np.minimum(self.lengths + 1, self.actions.shape[1]))
        self.unencoded += 1
        self.masks = masks

    def __getitem__(self, rows: Integers) -> "History":
        some = History(self.observations[rows], self.actions[rows], self.lengths[rows])
        some.next_actions, some.encoded_by = self.next_actions[rows], self.encoded_by
        some.latents, some.unencoded = None if self.latents is None else self.latents[rows], self.unencoded
        some.masks = None if self.masks is None else self.masks[rows]
        return some
