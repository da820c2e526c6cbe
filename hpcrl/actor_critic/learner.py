"""From rollouts to changed weights, by whichever method the settings name."""

from collections.abc import Mapping, Sequence
from typing import SupportsFloat

import numpy as np
import torch

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.learning import METHODS, Batch
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.naming import look_up
from hpcrl.actor_critic.protocol import Rollout
from hpcrl.envs.construction import is_atari
from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.world import Loop


class Learner:
    def __init__(self, model: Model, config: ActorCriticConfig) -> None:
        settings = self._settings = config.learning
        self._method = look_up("learning.method", settings.method, METHODS)
        self._network, self._device = model.network.train(), model.device
        self._clips = is_atari(config.env.id) if settings.clip_rewards is None else settings.clip_rewards
        self.optimiser = FlatAdamW(self._network, epsilon=settings.adam_epsilon)
        self.float_buffers = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]

    def add_gradient(self, rollouts: Sequence[Rollout], share: float) -> Mapping[str, SupportsFloat]:
        """Add `share` of the loss's gradient to the optimiser's, and return the method's statistics."""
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
        settings = self._settings
        rate = settings.rate * (1 - (1 - settings.final_rate_share) * progress)
        norm = self.optimiser.step(rate, max_norm=settings.max_gradient_norm)
        return {"gradient_norm": norm, "learning_rate": rate}

    def batch(self, rollouts: Sequence[Rollout]) -> Batch:
        def joined(field: str) -> torch.Tensor:
            parts = [getattr(rollout, field) for rollout in rollouts]
            return torch.from_numpy(np.concatenate(parts, 1) if parts[1:] else parts[0]).to(self._device)

        rewards = joined("rewards").clamp(-1, 1) if self._clips else joined("rewards")
        rewards = rewards * self._settings.reward_scale
        discounts = ~joined("terminated") * self._settings.discount
        played = joined("observations"), joined("actions"), joined("behaviour")
        return Batch(*played, rewards, discounts, joined("valid"))


def average_over(group: Group, tensors: Sequence[torch.Tensor]) -> Loop:
    """Replace each tensor by its mean over the group, in one transfer. None changes before it is complete."""
    if group.size > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
        yield from group.mean(flat.numpy())
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))
