"""Dense networks with their backward pass written out, and Adam.

At these sizes autograd costs more than the arithmetic. The code uses only what numpy and torch spell alike,
so a CPU rank never imports torch, and a GPU runs the same lines. Batches are columns: [features, B].
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.store.storage import Tree

Array = Any  # Of numpy or of torch.
Weights = dict[str, NDArray[np.float32]]

BETAS = 0.9, 0.999


class Backend:
    """numpy, or torch on the given device."""

    def __init__(self, torch_device: str | None = None) -> None:
        self.xp: Any = np
        if torch_device:
            import torch

            self.xp = torch
        self._device = torch_device

    @classmethod
    def of(cls, device: str) -> "Backend":
        return cls(None if device == "cpu" else device)

    def array(self, values: NDArray[Any]) -> Array:
        floats = np.ascontiguousarray(values, np.float32)
        return self.xp.tensor(floats, device=self._device) if self._device else floats

    def full(self, shape: Sequence[int], value: float) -> Array:
        return self.array(np.full(shape, value, np.float32))

    def to_numpy(self, array: Array) -> NDArray[np.float32]:
        return np.array(array.cpu().numpy() if self._device else array)


class Parameters:
    """Named arrays that are views of one vector, so that an optimiser's step is a few calls."""

    def __init__(self, backend: Backend, weights: Mapping[str, NDArray[Any]]) -> None:
        self.backend = backend
        names = sorted(weights)
        self.vector = backend.array(np.concatenate([weights[name].ravel() for name in names]))
        self.gradient = backend.full(self.vector.shape, 0)
        self.values: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        start = 0
        for name in names:
            span = slice(start, start := start + weights[name].size)
            self.values[name] = self.vector[span].reshape(weights[name].shape)
            self.gradients[name] = self.gradient[span].reshape(weights[name].shape)

    def weights(self) -> Weights:
        return {name: self.backend.to_numpy(values) for name, values in self.values.items()}


def named(weights: Mapping[str, Array], *prefixes: str) -> dict[str, Array]:
    return {name: values for name, values in weights.items() if name.startswith(prefixes)}


def layers_of(arrays: Mapping[str, Array], network: str) -> list[Array]:
    return [arrays[f"{network}.{index}"] for index in range(len(named(arrays, f"{network}.")))]


class Dense:
    """Networks of one shape on the same inputs. A layer is [members, outputs, inputs + 1], the bias last."""

    def __init__(self, parameters: Parameters, name: str, activation: Literal["relu", "tanh"]) -> None:
        self._backend, self._xp, self._relu = parameters.backend, parameters.backend.xp, activation == "relu"
        self._layers = layers_of(parameters.values, name)
        self._gradients = layers_of(parameters.gradients, name)
        self._batch = 0

    def forward(self, *inputs: Array) -> Array:
        """From inputs [n, B], which are stacked, to [members, outputs, B]."""
        xp, row = self._xp, 0
        if inputs[0].shape[1] != self._batch:
            self._make_room(inputs[0].shape[1])
        for part in inputs:
            self._inputs[0][0, row : row + len(part)] = part
            row += len(part)
        for layer, given, hidden in zip(self._layers, self._inputs, self._hidden, strict=False):
            xp.matmul(layer, given, out=hidden)
            if self._relu:
                xp.maximum(hidden, self._zeros[: hidden.shape[1]], out=hidden)
            else:
                xp.tanh(hidden, out=hidden)
        return self._layers[-1] @ self._inputs[-1]

    def backward(self, slopes: Array) -> None:
        """From the loss's slopes at the last `forward`'s outputs, set the gradient of the weights."""
        for index in reversed(range(len(self._layers))):
            self._xp.matmul(slopes, self._inputs[index].mT, out=self._gradients[index])
            if index:
                slopes = self._through(index, slopes)

    def input_slopes(self, slopes: Array, count: int) -> Array:
        """The same for the last `count` inputs: [count, B], summed over the members."""
        for index in reversed(range(1, len(self._layers))):
            slopes = self._through(index, slopes)
        return (self._layers[0][:, :, -count - 1 : -1].mT @ slopes).sum(0)

    def _through(self, index: int, slopes: Array) -> Array:
        """Carry slopes back through a layer and the activation before it."""
        weights, hidden, out = (
            self._layers[index][:, :, :-1].mT,
            self._hidden[index - 1],
            self._slopes[index - 1],
        )
        product = (
            self._xp.multiply if slopes.shape[1] == 1 else self._xp.matmul
        )  # BLAS is slow at the former.
        product(weights, slopes, out=out)
        out *= hidden > 0 if self._relu else 1 - hidden * hidden
        return out

    def _make_room(self, batch: int) -> None:
        """Each layer's input ends in a row of ones, so the products also add and differentiate the bias."""
        full, members = self._backend.full, len(self._layers[0])
        self._batch = batch
        self._inputs = [
            full((members if index else 1, layer.shape[2], batch), 1)
            for index, layer in enumerate(self._layers)
        ]
        self._hidden = [given[:, :-1] for given in self._inputs[1:]]
        self._slopes = [full(hidden.shape, 0) for hidden in self._hidden]
        self._zeros = full((max(hidden.shape[1] for hidden in self._hidden), batch), 0)


class Adam:
    """Kingma and Ba 2015, arXiv:1412.6980."""

    def __init__(self, parameters: Parameters, epsilon: float = 1e-8) -> None:
        self._parameters, self._epsilon, self._backend = parameters, epsilon, parameters.backend
        self._mean, self._square, self._work = (
            self._backend.full(parameters.vector.shape, 0) for _ in range(3)
        )
        self._steps = 0

    def step(self, rate: float) -> None:
        xp, gradient, work = self._backend.xp, self._parameters.gradient, self._work
        self._steps += 1
        self._mean *= BETAS[0]
        self._mean += xp.multiply(gradient, 1 - BETAS[0], out=work)
        self._square *= BETAS[1]
        self._square += xp.multiply(xp.square(gradient, out=work), 1 - BETAS[1], out=work)
        correction = math.sqrt(1 - BETAS[1] ** self._steps)
        xp.sqrt(self._square, out=work)
        work += self._epsilon * correction
        xp.divide(self._mean, work, out=work)
        work *= rate * correction / (1 - BETAS[0] ** self._steps)
        self._parameters.vector -= work
        if self._steps % 100 == 0:  # Dead units' moments would turn denormal, which slows a CPU severalfold.
            for moment in (self._mean, self._square):
                moment *= abs(moment) > 1e-30

    def state(self) -> Tree:
        to_numpy = self._backend.to_numpy
        return {"steps": self._steps, "mean": to_numpy(self._mean), "square": to_numpy(self._square)}

    def restore(self, state: Tree) -> None:
        self._steps = state["steps"]
        self._mean, self._square = (self._backend.array(state[name].copy()) for name in ("mean", "square"))
