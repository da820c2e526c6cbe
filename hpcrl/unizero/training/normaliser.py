"""The statistics by which each task's observations are standardised and its rewards are scaled."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from hpcrl.rl.learning.normalisation import PretrainedScaling, RunningMeanStd, size_moments
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop
from hpcrl.unizero.config import LearningSettings
from hpcrl.unizero.learner import Learner
from hpcrl.unizero.tasks import Floats
from hpcrl.unizero.training.collector import Rollout


class Normaliser:
    """Holds a row for each task: its rewards' moments, and then its observations'.

    The `pretrained` tasks keep the normalisation that their weights were made for, as far as
    `PretrainedScaling` lets them. A learning rate of 0 keeps all.
    """

    def __init__(
        self, learner: Learner, settings: LearningSettings, pretrained: Collection[int] = ()
    ) -> None:
        self._learner, self._settings = learner, settings
        self._inputs = [0 if task.is_image else task.observation_shape[0] for task in learner.model.tasks]
        self._merged = np.zeros((len(self._inputs), 2 + 3 * max(self._inputs)))
        self._own = np.zeros_like(self._merged)
        self._pretrained = [PretrainedScaling.empty(inputs) for inputs in self._inputs]
        self._keep_scaling_of(pretrained)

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
        if not settings.rate:
            return
        for number, pretrained in enumerate(self._pretrained):
            if settings.normalise_rewards:
                learner.reward_scales[number] = pretrained.reward_scale(self._merged[number, :2])
            if settings.normalise_observations and self._inputs[number]:
                statistics = self._observations(self._merged, number)
                pretrained.drop_far_inputs(statistics)
                self._standardise(number, *pretrained.shift_and_scale(statistics))

    def state(self) -> Tree:
        pretrained = {str(number): one.values.copy() for number, one in enumerate(self._pretrained)}
        return {"moments": self._merged, "pretrained": pretrained}

    def restore(self, state: Tree) -> None:
        """Call after the learner has been restored."""
        self._merged = state["moments"]
        self._keep_scaling_of(state.get("fixed", ()))  # Older checkpoints name the pretrained tasks.
        for number, values in state.get("pretrained", {}).items():
            self._pretrained[int(number)] = PretrainedScaling(values)

    def _keep_scaling_of(self, numbers: Collection[int]) -> None:
        for number in numbers:
            shift = scale = np.zeros(0, np.float32)
            if self._inputs[number]:
                encoder: Any = self._learner.model.views[number].encoder
                shift, scale = encoder.centre.numpy(force=True), encoder.scale.numpy(force=True)
            self._pretrained[number] = PretrainedScaling.of(shift, scale, self._learner.reward_scales[number])
            if not scale.all() and not self._settings.normalise_observations:  # Nothing else would end a 0.
                self._standardise(number, shift, np.where(scale == 0, np.float32(1), scale))

    def _standardise(self, number: int, shift: Floats, scale: Floats) -> None:
        for model in (self._learner.model, self._learner.target):
            encoder: Any = model.views[number].encoder
            encoder.centre.copy_(torch.from_numpy(shift))
            encoder.scale.copy_(torch.from_numpy(scale))

    def _observations(self, moments: np.ndarray, number: int) -> RunningMeanStd:
        return RunningMeanStd(moments[number, 2 : 2 + 3 * self._inputs[number]].reshape(3, -1))
