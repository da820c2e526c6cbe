"""The built-in networks. Each maps observations to logits [N, A] and values [N]."""

import functools
import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.actor_critic.architecture import Architecture
from hpcrl.actor_critic.networks.inputs import FlattenPlanes, Planes, Standardise, as_floats, byte_scale
from hpcrl.actor_critic.networks.memory import Gru
from hpcrl.actor_critic.networks.screens import ScreenConvolutions
from hpcrl.nn import devices
from hpcrl.rl.inference import Future, TorchInference
from hpcrl.rl.learning.normalisation import INPUT_LIMIT

LEAK = 0.1


class PolicyValueNetwork(nn.Module):
    """Layers that end in `width` features, perhaps a memory, and linear heads for policy and value."""

    def __init__(
        self,
        layers: list[nn.Module],
        width: int,
        actions: Discrete,
        *,
        memory: bool = False,
        value_trunk: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*layers)  # Model files have the weights under this name.
        self.policy, self.value = nn.Linear(width, int(actions.n)), nn.Linear(width, 1)
        self.value_trunk = value_trunk
        # A nearly uniform policy. Values of zero leave it so until a reward comes: random ones would not.
        head_gains: dict[nn.Module, float] = {self.policy: 0.01, self.value: 0.0}
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                gain = head_gains.get(layer, math.sqrt(2))
                nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.weight[0].numel()))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.memory = Gru(width) if memory else None
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor, memory: Tensor | None = None) -> tuple[Tensor, ...]:
        """With a memory [N, width], also return the next one."""
        features = self.features(observations)
        if not self.memory:
            return self.heads(features)
        (memory,) = self.memory(features.unsqueeze(0), memory).unbind()
        return *self.heads(features + memory), memory

    def unroll(self, observations: Tensor, memory: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [T * B, A] and values [T * B] for observations [T, B, ...]. See `Gru.forward`."""
        assert self.memory
        features = self.features(observations.flatten(0, 1))
        memories = self.memory(features.unflatten(0, observations.shape[:2]), memory, continues)
        return self.heads(features + memories.flatten(0, 1))

    def features(self, observations: Tensor) -> Tensor:
        return devices.in_bfloat16(self.policy.weight, self.trunk, observations)

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(features), self.value(features).squeeze(1)


class Dense(PolicyValueNetwork):
    """A multilayer perceptron with two hidden layers, and perhaps a second one for the value."""

    def __init__(self, observations: Box, actions: Discrete, architecture: Architecture) -> None:
        inputs, width = math.prod(observations.shape), architecture.width
        activation = nn.Tanh if architecture.activation == "tanh" else nn.ReLU

        def layers() -> list[nn.Module]:
            return [nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation()]

        value_trunk = nn.Sequential(*layers()) if architecture.has_value_trunk else None
        super().__init__(layers(), width, actions, memory=architecture.memory, value_trunk=value_trunk)
        self.scale = byte_scale(observations)
        self.standardise = Standardise(inputs) if architecture.normalised else None

    def forward(self, observations: Tensor, memory: Tensor | None = None) -> tuple[Tensor, ...]:
        if not self.value_trunk:
            return super().forward(observations, memory)
        inputs = self._inputs(observations)
        return self.policy(self.trunk(inputs)), self.value(self.value_trunk(inputs)).squeeze(1)

    def features(self, observations: Tensor) -> Tensor:
        return self.trunk(self._inputs(observations))

    def _inputs(self, observations: Tensor) -> Tensor:
        flat = observations.flatten(1)
        return self.standardise(flat.float()) if self.standardise else as_floats(flat, self.scale)


class DenseInference(TorchInference):
    """Computes a `Dense` network's logits in numpy. Calling torch takes several times as long as the sums."""

    _network: Dense

    def submit(self, inputs: NDArray[Any]) -> Future:
        *hidden, (head_weight, head_bias) = self._layers
        features = inputs.reshape(len(inputs), -1)
        if self._standardisation:
            shift, scale = self._standardisation
            features = np.minimum(np.maximum((features - shift) * scale, -INPUT_LIMIT), INPUT_LIMIT)
        elif self._network.scale:
            features = features * np.float32(self._network.scale)
        for weight, bias in hidden:
            features = features.dot(weight) + bias
            features = np.tanh(features) if self._is_tanh else np.maximum(features, 0)
        return Future((features.dot(head_weight) + head_bias,))

    @functools.cached_property
    def _layers(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Views of the weights and biases. They are taken late, since an optimiser moves the weights."""
        layers = [layer for layer in (*self._network.trunk, self._network.policy) if type(layer) is nn.Linear]
        return [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in layers]

    @functools.cached_property
    def _standardisation(self) -> list[NDArray[np.float32]]:
        layer = self._network.standardise
        return [layer.shift.numpy(), layer.scale.numpy()] if layer else []

    @functools.cached_property
    def _is_tanh(self) -> bool:
        return isinstance(self._network.trunk[1], nn.Tanh)


def grid(observations: Box, actions: Discrete, architecture: Architecture) -> nn.Module:
    """Return two strided convolutions and a dense layer, for small maps like the strategy game's."""
    planes, width = Planes(observations, smallest=1, normalised=architecture.normalised), architecture.width
    layers = [planes, nn.Conv2d(planes.shape[0], 16, 3, 2, 1), _leaky(), nn.Conv2d(16, 32, 3, 2, 1), _leaky()]
    layers += [FlattenPlanes(), nn.Linear(_output_size(layers, observations), width), _leaky()]
    return PolicyValueNetwork(layers, width, actions, memory=architecture.memory)


def atari(observations: Box, actions: Discrete, architecture: Architecture) -> nn.Module:
    """Return the Nature CNN (Mnih et al. 2015)."""
    width, subtracts_mean = architecture.width, architecture.subtracts_mean
    convolutions = ScreenConvolutions(
        observations, normalised=architecture.normalised, subtracts_mean=subtracts_mean
    )
    layers = [
        convolutions,
        nn.Linear(_output_size([convolutions], observations), width),
        nn.ReLU(inplace=True),
    ]
    return PolicyValueNetwork(layers, width, actions, memory=architecture.memory)


def elf_atari(observations: Box, actions: Discrete, architecture: Architecture) -> nn.Module:
    """Return ELF's network for Atari: four convolutions with pooling."""
    planes, width = Planes(observations, smallest=16, normalised=architecture.normalised), architecture.width
    layers: list[nn.Module] = [planes]
    for inputs, outputs, size in (planes.shape[0], 32, 5), (32, 32, 5), (32, 64, 3), (64, 64, 3):
        layers += [nn.Conv2d(inputs, outputs, size, padding=size // 2), _leaky(), nn.MaxPool2d(2)]
    layers += [FlattenPlanes(), nn.Linear(_output_size(layers, observations), width), nn.PReLU()]
    return PolicyValueNetwork(layers, width, actions, memory=architecture.memory)


def elf_rts(observations: Box, actions: Discrete, architecture: Architecture) -> nn.Module:
    """Return ELF's network for MiniRTS: four convolutions with batch normalisation, and no dense layer."""
    planes = Planes(observations, smallest=4, normalised=architecture.normalised)
    layers: list[nn.Module] = [planes]
    width = planes.shape[0]
    for _ in range(2):
        for _ in range(2):
            layers += [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), _leaky()]
        layers.append(nn.MaxPool2d(2))
    features = _output_size(layers, observations)
    return PolicyValueNetwork([*layers, FlattenPlanes()], features, actions, memory=architecture.memory)


NETWORKS = {network.__name__.lower(): network for network in (Dense, grid, atari, elf_atari, elf_rts)}


def _leaky() -> nn.Module:
    return nn.LeakyReLU(LEAK, inplace=True)


def _output_size(layers: list[nn.Module], space: Box) -> int:
    blank = torch.from_numpy(np.zeros((1, *space.shape), space.dtype))
    with torch.no_grad():
        return nn.Sequential(*layers).eval()(blank).numel()
