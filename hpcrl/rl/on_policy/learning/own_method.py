"""A training method of the user's own: `method(network, batch, settings)` returns a loss and statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from hpcrl.nn.arrays import Floats
from hpcrl.rl.lookup import look_up
from hpcrl.rl.on_policy.learning.objective import Experience
from hpcrl.rl.on_policy.learning.plain import TorchTraining
from hpcrl.rl.on_policy.networks.plain import Own
from hpcrl.rl.on_policy.settings import LearningSettings
from hpcrl.runtime.errors import Fault


@dataclass(frozen=True)
class Batch:
    """T consecutive steps of each of B environments, on the trainer's device."""

    observations: Tensor  # [T + 1, B, ...], uint8 or float32. The last row is only bootstrapped from.
    actions: Tensor  # [T, B], counting from 0. Other actions than Discrete ones are [T, B, components].
    behaviour: Tensor  # [T, B], the probability with which the actor took the action, or its density.
    rewards: Tensor  # [T, B], clipped and scaled as the settings say.
    discounts: Tensor  # [T, B], zero where the step terminated its episode.
    valid: Tensor  # [T, B], false where the step only reset its environment.
    masks: Tensor | None = None  # [T, B, A], true for the actions that were allowed.
    memory: Tensor | None = None  # [B, width] before the first step, with `model.memory`.


class OwnMethod:
    def __init__(self, training: TorchTraining, settings: LearningSettings) -> None:
        self._training, self._settings = training, settings
        self._method = look_up("learning.method", settings.method, {})
        network = training.network
        self._is_one_choice = isinstance(network.spaces.action, Discrete)
        # A method that comes with a network of its own may use that network's attributes.
        is_whole = isinstance(network, Own) and network.log_std is None and len(network.spaces.parts) == 1
        self._network = network.own if is_whole else network

    def add_gradient(
        self, experience: Experience, log_probs: Floats, rewards: Floats, discounts: Floats, share: float
    ) -> Mapping[str, SupportsFloat]:
        observations, actions, *others, _ = self._training.take(experience)
        behaviour, *returns = (
            torch.from_numpy(a).to(actions.device) for a in (log_probs, rewards, discounts)
        )
        actions = actions[..., 0].long() if self._is_one_choice else actions
        batch = Batch(observations, actions, behaviour.exp(), *returns, *others)
        match self._method(self._network, batch, self._settings):
            case (Tensor(ndim=0, requires_grad=True) as loss, Mapping() as statistics):
                (loss * share).backward()
                return {name: v.item() if torch.is_tensor(v) else v for name, v in statistics.items()}
        raise Fault(
            f"learning.method={self._settings.method} must return a scalar loss that has a gradient, and a "
            "dict of statistics."
        )
