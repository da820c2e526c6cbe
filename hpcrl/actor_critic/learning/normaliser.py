"""The statistics by which a model's observations are standardised and its rewards are scaled."""

from collections.abc import Sequence

import numpy as np
import torch

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.networks.inputs import Standardise
from hpcrl.actor_critic.rollouts import Rollout
from hpcrl.rl.learning.normalisation import PretrainedScaling, RunningMeanStd, reward_scale
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop


class Normaliser:
    """Holds the returns' moments and then the observations' in one vector, so that one sum merges them.

    A pretrained model keeps its standardisation, as far as `PretrainedScaling` lets it.
    """

    def __init__(self, model: Model, saved: Tree | None = None, *, is_pretrained: bool = False) -> None:
        layers = [layer for layer in model.network.modules() if isinstance(layer, Standardise)]
        self._model, self._layer = model, layers[0] if layers else None
        inputs = len(self._layer.shift) if self._layer else 0
        self._own, self._merged = np.zeros((2, 2 + 3 * inputs))
        if saved:  # An older run from a pretrained model has no moments of its observations.
            self._merged[: len(saved["moments"])] = saved["moments"]
            is_pretrained = len(saved["moments"]) == 2
        self._pretrained = PretrainedScaling.empty(inputs)
        if saved and "pretrained" in saved:
            self._pretrained = PretrainedScaling(saved["pretrained"])
        elif is_pretrained and self._layer:
            self._pretrained = PretrainedScaling.of(self._layer.shift.tolist(), self._layer.scale.tolist())

    def add(self, rollouts: Sequence[Rollout]) -> None:
        for rollout in rollouts:
            if rollout.return_moments is not None:
                self._own[:2] += rollout.return_moments
            if self._layer:
                samples = self._layer.samples(rollout.observations[:-1])
                RunningMeanStd(self._own[2:].reshape(3, -1)).update(samples)

    def merge(self, group: Group) -> Loop:
        """Give all trainers the statistics of all."""
        self._merged = self._merged + (yield from group.sum(self._own.copy()))
        self._own[:] = 0
        self._pretrained.drop_far_inputs(RunningMeanStd(self._merged[2:].reshape(3, -1)))

    def apply(self, settings: LearningSettings) -> None:
        """Bring the model's normalisation up to date, unless a rate of 0 freezes the model."""
        if not settings.rate:
            return
        moments = self._merged + self._own
        self._model.reward_scale[:] = reward_scale(moments[:2]) if settings.normalise_returns else 1
        if self._layer:
            shift, scale = self._pretrained.shift_and_scale(RunningMeanStd(moments[2:].reshape(3, -1)))
            self._layer.shift.copy_(torch.from_numpy(shift))
            self._layer.scale.copy_(torch.from_numpy(scale))

    def state(self) -> Tree:
        return {"moments": self._merged, "pretrained": self._pretrained.values.copy()}
