"""The network in plain torch: any encoders, a memory, or a module of the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.envs.parts import Part
from hpcrl.nn import encoders
from hpcrl.nn.arrays import Weights
from hpcrl.nn.encoders import inputs, layers
from hpcrl.nn.encoders.memory import Gru
from hpcrl.nn.optim import weights_of
from hpcrl.rl import own_network
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.architecture import POLICY_GAIN, VALUE_GAIN, Architecture
from hpcrl.runtime.errors import UsageError


class Network(nn.Module):
    """Maps encoded observations to the policy's outputs [N, outputs] and values [N].

    With a memory [N, memory_width], it also returns the next one. `log_std` is that of continuous actions.
    """

    memory_width = 0

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        super().__init__()
        self.spaces = model.spaces
        self.normalisation = inputs.Normalisation(self.spaces.parts, names, model.normalisation)
        numbers = self.spaces.layout.numbers
        self.log_std = nn.Parameter(torch.zeros(numbers)) if numbers else None

    def forward(self, observations: Tensor, memory: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.of_parts(inputs.split(observations, self.spaces.parts), memory)

    def of_parts(self, parts: Sequence[Tensor], memory: Tensor | None) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def unroll(self, observations: Tensor, memory: Tensor | None, continues: Tensor) -> tuple[Tensor, ...]:
        """Return outputs [T * B, outputs] and values [T * B] for observations [T, B, ...]. See `Gru`."""
        return self(observations.flatten(0, 1))

    def load(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Copy a model's arrays in place, so that views of them, an optimiser's or a graph's, stay valid."""
        with torch.no_grad():
            for name, tensor in self.state_dict(keep_vars=True).items():
                tensor.copy_(torch.from_numpy(arrays[name]))


class BuiltIn(Network):
    def __init__(self, model: Model, architecture: Architecture) -> None:
        super().__init__(model, architecture.encoders)
        parts, outputs = self.spaces.parts, self.spaces.outputs

        def encoder(parts: Sequence[Part]) -> layers.Encoder:
            sizes: Any = {"hidden": architecture.hidden, "picture_width": architecture.width}
            return layers.Encoder(parts, architecture.encoders, activation=architecture.activation, **sizes)

        self._seen = parts[0].size - architecture.state_size if architecture.state_size else None
        self.trunk = encoder([Part("vector", Box(-np.inf, np.inf, (self._seen,)))] if self._seen else parts)
        widths = [self.trunk.width, architecture.width] if len(parts) > 1 else [self.trunk.width]
        self.shared, width = layers.dense(widths, "relu"), widths[-1]
        layers.initialise(self.shared)
        self.value_trunk = encoder(parts) if architecture.has_value_trunk else None
        if self.value_trunk:
            self.policy, self.value = _head(width, [POLICY_GAIN] * outputs), _head(width, [VALUE_GAIN])
        else:
            self.heads = _head(width, [POLICY_GAIN] * outputs + [VALUE_GAIN])
        self.memory = Gru(width) if architecture.memory else None
        self.memory_width = width if architecture.memory else 0

    def of_parts(self, parts: Sequence[Tensor], memory: Tensor | None) -> tuple[Tensor, ...]:
        normalised = self.normalisation(parts)
        features = self.shared(self.trunk([normalised[0][:, : self._seen]] if self._seen else normalised))
        if self.value_trunk:
            return self.policy(features), self.value(self.value_trunk(normalised)).squeeze(1)
        if not self.memory:
            return self._heads(features)
        (memory,) = self.memory(features.unsqueeze(0), memory).unbind()
        return *self._heads(features + memory), memory

    def unroll(self, observations: Tensor, memory: Tensor | None, continues: Tensor) -> tuple[Tensor, ...]:
        if not self.memory:
            return super().unroll(observations, memory, continues)
        parts = inputs.split(observations.flatten(0, 1), self.spaces.parts)
        features = self.shared(self.trunk(self.normalisation(parts)))
        memories = self.memory(features.unflatten(0, observations.shape[:2]), memory, continues)
        return self._heads(features + memories.flatten(0, 1))

    def _heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs, values = self.heads(features).split([self.spaces.outputs, 1], 1)
        return outputs, values.squeeze(1)


class Own(Network):
    """A user's module, which is built as Module(observation_space, action_space).

    Its observations are one tensor, or a dictionary of them where an observation has several parts.
    """

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, [encoders.DENSE] * len(model.spaces.parts))
        self.own = own_network.build(name, self.spaces)

    def of_parts(self, parts: Sequence[Tensor], memory: Tensor | None) -> tuple[Tensor, ...]:
        return self.own(own_network.inputs(self.spaces, parts))


def build_network(model: Model, device: torch.device) -> Network:
    """Return a model's network with its weights. It is in evaluation mode, so a row depends on no other."""
    with torch.random.fork_rng(devices=[]):  # Building it draws from the caller's stream.
        network = _untrained(model, device)
    shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    if shapes != {name: array.shape for name, array in model.arrays.items()}:
        name = Architecture.of(model).own or "auto"
        raise UsageError(f"the model's weights do not fit model.name={name}. Has the class changed since?")
    network.load(model.arrays)
    return network


def initial_arrays(model: Model, seed: int) -> Weights:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return weights_of(_untrained(model, torch.device("cpu")))


def _untrained(model: Model, device: torch.device) -> Network:
    architecture, spaces = Architecture.of(model), model.spaces
    if not architecture.own:
        return BuiltIn(model, architecture).to(device).eval()
    with own_network.blame(architecture.own, spaces):
        network = Own(model, architecture.own).to(device).eval()
        with torch.no_grad():
            outputs = network.of_parts(own_network.blank_parts(spaces, device), None)
    shapes = [list(getattr(part, "shape", ())) for part in outputs] if isinstance(outputs, tuple) else None
    if shapes != [[2, spaces.outputs], [2]]:
        raise UsageError(
            f"model.name={architecture.own} must return a pair of logits [N, {spaces.outputs}] and values "
            f"[N], and for N = 2 it returned {shapes or type(outputs).__name__}."
        )
    return network


def _head(width: int, gains: list[float]) -> nn.Linear:
    layer = nn.Linear(width, len(gains))
    layers.initialise(layer, 1.0)
    with torch.no_grad():
        layer.weight *= torch.tensor(gains).unsqueeze(1)
    return layer
