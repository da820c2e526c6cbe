"""A model of your own: model.name=examples.actor_critic.two_towers:TwoTowers."""

import math

from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn


class TwoTowers(nn.Module):
    """The policy and the value share no weights."""

    def __init__(self, observation_space: Box, action_space: Discrete) -> None:
        super().__init__()
        inputs = math.prod(observation_space.shape)
        self.policy_tower, self.value_tower = _tower(inputs, int(action_space.n)), _tower(inputs, 1)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [N, actions] and values [N]. Observations come as uint8 or as float32."""
        features = observations.flatten(1).float()
        return self.policy_tower(features), self.value_tower(features).squeeze(1)


def _tower(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, outputs))
