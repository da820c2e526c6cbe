"""The built-in networks. Each takes the spaces, and maps observations to logits [N, A] and values [N]."""

import functools
import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.actor_critic.networks.inputs import FlattenPlanes, Planes, as_floats, byte_scale, planes_first
from hpcrl.actor_critic.networks.screens import SMALLEST_SCREEN, ScreenConvolutions
from hpcrl.nn import devices
from hpcrl.rl.inference import Future, TorchInference

LEAK = 0.1


class PolicyValueNetwork(nn.Module):
    """Shared layers that end in `width` features, and linear heads for the policy and the value."""

    def __init__(self, layers: list[nn.Module], width: int, actions: Discrete) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*layers)  # Model files have the weights under this name.
        self.policy, self.value = nn.Linear(width, int(actions.n)), nn.Linear(width, 1)
        head_gains: dict[nn.Module, float] = {self.policy: 0.01, self.value: 1.0}  # A nearly uniform policy.
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                gain = head_gains.get(layer, math.sqrt(2))
                nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.weight[0].numel()))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(devices.in_bfloat16(self.policy.weight, self.trunk, observations))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(features), self.value(features).squeeze(1)


class Dense(PolicyValueNetwork):
    """A multilayer perceptron with two hidden layers of 64."""

    def __init__(self, observations: Box, actions: Discrete) -> None:
        first = nn.Linear(math.prod(observations.shape), 64)
        super().__init__([first, nn.Tanh(), nn.Linear(64, 64), nn.Tanh()], 64, actions)
        self.scale = byte_scale(observations)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(self.trunk(as_floats(observations.flatten(1), self.scale)))


class DenseInference(TorchInference):
    """Computes a `Dense` network's logits in numpy. Calling torch takes several times as long as the sums."""

    _network: Dense

    def submit(self, inputs: NDArray[Any]) -> Future:
        *hidden, (head_weight, head_bias) = self._layers
        features = inputs.reshape(len(inputs), -1)
        if self._network.scale:
            features = features * np.float32(self._network.scale)
        for weight, bias in hidden:
            features = np.tanh(features.dot(weight) + bias)
        return Future((features.dot(head_weight) + head_bias,))

    @functools.cached_property
    def _layers(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Views of the weights and biases. They are taken late, since an optimiser moves the weights."""
        layers = [layer for layer in (*self._network.trunk, self._network.policy) if type(layer) is nn.Linear]
        return [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in layers]


def grid(observations: Box, actions: Discrete) -> nn.Module:
    """Return two strided convolutions and a dense layer, for small maps like the strategy game's."""
    planes = Planes(observations, smallest=1)
    layers = [planes, nn.Conv2d(planes.shape[0], 16, 3, 2, 1), _leaky(), nn.Conv2d(16, 32, 3, 2, 1), _leaky()]
    layers += [FlattenPlanes(), nn.Linear(_output_size(layers, observations), 128), _leaky()]
    return PolicyValueNetwork(layers, 128, actions)


def atari(observations: Box, actions: Discrete) -> nn.Module:
    """Return the Nature CNN (Mnih et al. 2015)."""
    convolutions = ScreenConvolutions(observations)
    dense = nn.Linear(_output_size([convolutions], observations), 512)
    return PolicyValueNetwork([convolutions, dense, nn.ReLU(inplace=True)], 512, actions)


def elf_atari(observations: Box, actions: Discrete) -> nn.Module:
    """Return ELF's network for Atari: four convolutions with pooling."""
    planes = Planes(observations, smallest=16)
    layers: list[nn.Module] = [planes]
    for inputs, outputs, size in (planes.shape[0], 32, 5), (32, 32, 5), (32, 64, 3), (64, 64, 3):
        layers += [nn.Conv2d(inputs, outputs, size, padding=size // 2), _leaky(), nn.MaxPool2d(2)]
    layers += [FlattenPlanes(), nn.Linear(_output_size(layers, observations), 512), nn.PReLU()]
    return PolicyValueNetwork(layers, 512, actions)


def elf_rts(observations: Box, actions: Discrete) -> nn.Module:
    """Return ELF's network for MiniRTS: four convolutions with batch normalisation."""
    planes = Planes(observations, smallest=4)
    layers: list[nn.Module] = [planes]
    width = planes.shape[0]
    for _ in range(2):
        for _ in range(2):
            layers += [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), _leaky()]
        layers.append(nn.MaxPool2d(2))
    return PolicyValueNetwork([*layers, FlattenPlanes()], _output_size(layers, observations), actions)


def auto(observations: Box, actions: Discrete) -> nn.Module:
    if len(observations.shape) != 3:
        return Dense(observations, actions)
    if min(planes_first(observations)[1:]) >= SMALLEST_SCREEN:
        return atari(observations, actions)
    return grid(observations, actions)


NETWORKS = {network.__name__.lower(): network for network in (auto, Dense, grid, atari, elf_atari, elf_rts)}


def _leaky() -> nn.Module:
    return nn.LeakyReLU(LEAK, inplace=True)


def _output_size(layers: list[nn.Module], space: Box) -> int:
    blank = torch.from_numpy(np.zeros((1, *space.shape), space.dtype))
    with torch.no_grad():
        return nn.Sequential(*layers).eval()(blank).numel()
