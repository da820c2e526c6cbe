"""The statistics by which each task's observations are standardised and its rewards are scaled."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from hpcrl.rl.learning.normalisation import RunningMeanStd, reward_scale, size_moments
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop
from hpcrl.unizero.config import LearningSettings
from hpcrl.unizero.learner import Learner
from hpcrl.unizero.training.collector import Rollout


class Normaliser:
    """Holds a row for each task: its rewards' moments, and then its observations'.

    The `fixed` tasks keep the normalisation that their pretrained weights were made for. So do all at a
    learning rate of 0.
    """

    def __init__(self, learner: Learner, settings: LearningSettings, fixed: Collection[int] = ()) -> None:
        self._learner, self._settings, self._fixed = learner, settings, list(fixed)
        self._inputs = [0 if task.is_image else task.observation_shape[0] for task in learner.model.tasks]
        self._merged = np.zeros((len(self._inputs), 2 + 3 * max(self._inputs)))
        self._own = np.zeros_like(self._merged)

    def add(self, number: int, rollout: Rollout) -> None:
        self._own[number, :2] += size_moments(rollout.segments["reward"])
        if inputs := self._inputs[number]:
            self._observations(self._own, number).update(rollout.segments["observation"].reshape(-1, inputs))

    def merge(self, group: Group) -> Loop:
        """Give all ranks the statistics of all, and bring the model and its target up to date."""
        learner, settings = self._learner, self._settings
        if not (settings.normalise_rewards or settings.normalise_observations):
            return
        self._merged = self._merged + (yield from group.sum(self._own.copy()))
        self._own[:] = 0
        for number, inputs in enumerate(self._inputs):
            if number in self._fixed or not settings.rate:
                continue
            if settings.normalise_rewards:
                learner.reward_scales[number] = reward_scale(self._merged[number, :2])
            if settings.normalise_observations and inputs:
                shift, scale = self._observations(self._merged, number).shift_and_scale()
                for model in (learner.model, learner.target):
                    encoder: Any = model.views[number].encoder
                    encoder.centre.copy_(torch.from_numpy(shift))
                    encoder.scale.copy_(torch.from_numpy(scale))

    def state(self) -> Tree:
        return {"moments": self._merged, "fixed": self._fixed}

    def restore(self, state: Tree) -> None:
        self._merged, self._fixed = state["moments"], list(state["fixed"])

    def _observations(self, moments: np.ndarray, number: int) -> RunningMeanStd:
        return RunningMeanStd(moments[number, 2 : 2 + 3 * self._inputs[number]].reshape(3, -1))
