"""The statistics by which a model's observations are standardised and its rewards are scaled."""

from collections.abc import Sequence

import numpy as np
import torch

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.networks.inputs import Standardise
from hpcrl.actor_critic.rollouts import Rollout
from hpcrl.rl.learning.normalisation import RunningMeanStd, reward_scale
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop


class Normaliser:
    """Holds the returns' moments and then the observations' in one vector, so that one sum merges them.

    A pretrained model keeps its standardisation, which its weights were made for.
    """

    def __init__(self, model: Model, saved: Tree | None = None, *, is_pretrained: bool = False) -> None:
        layers = [layer for layer in model.network.modules() if isinstance(layer, Standardise)]
        is_frozen = len(saved["moments"]) == 2 if saved else is_pretrained
        self._model, self._layer = model, layers[0] if layers and not is_frozen else None
        self._own = np.zeros(2 + (3 * len(self._layer.shift) if self._layer else 0))
        self._merged = saved["moments"] if saved else np.zeros_like(self._own)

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

    def apply(self, settings: LearningSettings) -> None:
        """Bring the model's normalisation up to date, unless a rate of 0 freezes the model."""
        if not settings.rate:
            return
        moments = self._merged + self._own
        self._model.reward_scale[:] = reward_scale(moments[:2]) if settings.normalise_returns else 1
        if self._layer:
            shift, scale = RunningMeanStd(moments[2:].reshape(3, -1)).shift_and_scale()
            self._layer.shift.copy_(torch.from_numpy(shift))
            self._layer.scale.copy_(torch.from_numpy(scale))

    def state(self) -> Tree:
        return {"moments": self._merged}
