"""The built-in networks. Each is made from a game's spaces, and returns logits [N, A] and values [N]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.actor_critic.inputs import FlattenPlanes, Planes, as_floats, byte_scale, planes_first
from hpcrl.actor_critic.screens import SMALLEST_SCREEN, ScreenConvolutions

LEAK = 0.1


class TwoHeads(nn.Module):
    """A trunk that ends in `width` features, under linear heads for the policy and the value."""

    def __init__(self, trunk: list[nn.Module], width: int, actions: Discrete) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*trunk)
        self.policy, self.value = nn.Linear(width, int(actions.n)), nn.Linear(width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                # The policy starts close to uniform, and the trunk keeps the size of its input.
                gain = 0.01 if layer is self.policy else 1.0 if layer is self.value else math.sqrt(2)
                nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.weight[0].numel()))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(observations)
        return self.policy(features), self.value(features).squeeze(1)


class Dense(TwoHeads):
    def __init__(self, observations: Box, actions: Discrete) -> None:
        first = nn.Linear(math.prod(observations.shape), 64)
        super().__init__([first, nn.Tanh(), nn.Linear(64, 64), nn.Tanh()], 64, actions)
        self.scale = byte_scale(observations)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(as_floats(observations.flatten(1), self.scale))

    def numpy_policy(self) -> Callable[[NDArray[Any]], NDArray[np.float32]]:
        """Return the logits as a function of arrays, on views of the weights.

        For so small a network, calling torch takes several times as long as the arithmetic.
        """
        linear = [layer for layer in (*self.trunk, self.policy) if isinstance(layer, nn.Linear)]
        *hidden, head = [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in linear]

        def logits(observations: NDArray[Any]) -> NDArray[np.float32]:
            features = observations.reshape(len(observations), -1) * np.float32(self.scale or 1)
            for weight, bias in hidden:
                features = np.tanh(features @ weight + bias)
            return features @ head[0] + head[1]

        return logits


def grid(observations: Box, actions: Discrete) -> nn.Module:
    """For the strategy game, and other small maps."""
    planes = Planes(observations, smallest=1)
    trunk = [planes, nn.Conv2d(planes.shape[0], 16, 3, 2, 1), _leaky(), nn.Conv2d(16, 32, 3, 2, 1), _leaky()]
    trunk += [FlattenPlanes(), nn.Linear(_features(trunk, observations), 128), _leaky()]
    return TwoHeads(trunk, 128, actions)


def atari(observations: Box, actions: Discrete) -> nn.Module:
    """The network of Mnih et al. 2015."""
    convolutions = ScreenConvolutions(observations)
    dense = nn.Linear(_features([convolutions], observations), 512)
    return TwoHeads([convolutions, dense, nn.ReLU(inplace=True)], 512, actions)


def elf_atari(observations: Box, actions: Discrete) -> nn.Module:
    planes = Planes(observations, smallest=16)
    trunk: list[nn.Module] = [planes]
    for inputs, outputs, size in (planes.shape[0], 32, 5), (32, 32, 5), (32, 64, 3), (64, 64, 3):
        trunk += [nn.Conv2d(inputs, outputs, size, padding=size // 2), _leaky(), nn.MaxPool2d(2)]
    trunk += [FlattenPlanes(), nn.Linear(_features(trunk, observations), 512), nn.PReLU()]
    return TwoHeads(trunk, 512, actions)


def elf_rts(observations: Box, actions: Discrete) -> nn.Module:
    planes = Planes(observations, smallest=4)
    trunk: list[nn.Module] = [planes]
    width = planes.shape[0]
    for _ in range(2):
        for _ in range(2):
            trunk += [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), _leaky()]
        trunk.append(nn.MaxPool2d(2))
    return TwoHeads([*trunk, FlattenPlanes()], _features(trunk, observations), actions)


def auto(observations: Box, actions: Discrete) -> nn.Module:
    if len(observations.shape) != 3:
        return Dense(observations, actions)
    return (atari if min(planes_first(observations)[1:]) >= SMALLEST_SCREEN else grid)(observations, actions)


NETWORKS = {network.__name__.lower(): network for network in (auto, Dense, grid, atari, elf_atari, elf_rts)}


def _leaky() -> nn.Module:
    return nn.LeakyReLU(LEAK, inplace=True)


def _features(layers: list[nn.Module], space: Box) -> int:
    blank = torch.from_numpy(np.zeros((1, *space.shape), space.dtype))
    with torch.no_grad():
        return nn.Sequential(*layers).eval()(blank).numel()
