"""Updating a model's weights from rollouts, by the loss that `learning.method` names."""

from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.device_loss import device_loss
from hpcrl.actor_critic.learning import METHODS, Batch
from hpcrl.actor_critic.lookup import look_up
from hpcrl.actor_critic.loss import TERMS
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.rollouts import Rollout
from hpcrl.envs.construction import is_atari
from hpcrl.nn import devices
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.errors import Fault


class Learner:
    def __init__(self, model: Model, config: ActorCriticConfig) -> None:
        settings = self._settings = config.learning
        self._method = look_up("learning.method", settings.method, METHODS)
        self._network, self._device = model.network.train(), model.device
        clip = settings.clip_rewards
        self._clips_rewards = is_atari(config.env.id) if clip is None else clip
        self.optimiser = FlatAdamW(self._network, epsilon=settings.adam_epsilon)
        self.float_buffers = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        self._graphed, self._statistics = None, devices.Lagged()
        if settings.method in METHODS and not devices.on_cpu(model.device):
            self._graphed = Graphed(
                self._add_on_device, model.device, "the update", capture=model.is_built_in
            )

    def add_gradient(self, rollouts: Sequence[Rollout], share: float) -> Mapping[str, SupportsFloat]:
        """Add `share` of the loss's gradient to the optimiser's, and return the method's statistics.

        On a GPU a built-in method's statistics are those of the update before.
        """
        if self._graphed:
            (means,) = self._graphed(share, *self._arrays(rollouts))
            return dict(zip(TERMS, self._statistics.read(means), strict=True))
        result = self._method(self._network, self.batch(rollouts), self._settings)
        match result:
            case (torch.Tensor(ndim=0, requires_grad=True) as loss, Mapping() as statistics):
                (loss * share if share != 1 else loss).backward()
                return {name: v.item() if torch.is_tensor(v) else v for name, v in statistics.items()}
        raise Fault(
            f"learning.method={self._settings.method} must return a scalar loss that has a gradient, and a "
            "dict of statistics."
        )

    def step(self, progress: float) -> dict[str, float]:
        """Apply the gradient, at the learning rate for this fraction of the run's budget."""
        settings = self._settings
        rate = settings.rate * (1 - (1 - settings.final_rate_share) * progress)
        norm = self.optimiser.step(rate, max_norm=settings.max_gradient_norm)
        return {"gradient_norm": norm, "learning_rate": rate}

    def batch(self, rollouts: Sequence[Rollout]) -> Batch:
        return Batch(*(torch.from_numpy(array).to(self._device) for array in self._arrays(rollouts)))

    def _add_on_device(self, share: float, *tensors: torch.Tensor) -> Outputs:
        loss, means = device_loss(self._network, Batch(*tensors), self._settings)
        (loss * share).backward()
        return (means,)

    def _arrays(self, rollouts: Sequence[Rollout]) -> tuple[NDArray[Any], ...]:
        """Return the fields of a `Batch`: the rollouts side by side, with rewards clipped and scaled."""

        def joined(field: str) -> NDArray[Any]:
            parts = [getattr(rollout, field) for rollout in rollouts]
            return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

        rewards = joined("rewards").clip(-1, 1) if self._clips_rewards else joined("rewards")
        return (
            joined("observations"),
            joined("actions"),
            joined("behaviour"),
            rewards * self._settings.reward_scale,
            ~joined("terminated") * np.float32(self._settings.discount),
            joined("valid"),
        )
