"""Multilayer perceptrons with their backward pass written out.

At these sizes autograd costs more than the arithmetic. The code uses only what numpy and torch spell alike,
so a CPU rank never imports torch, and a GPU runs the same lines. Batches are columns: [features, B].
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = Any  # Of numpy or of torch.
Floats = NDArray[np.float32]
Weights = dict[str, Floats]

NORM_EPSILON = 1e-6


class Backend:
    """Makes arrays in numpy, or in torch on the given device. `xp` is that library."""

    def __init__(self, torch_device: str | None = None) -> None:
        self.xp: Any = np
        if torch_device:
            import torch

            self.xp = torch
        self.device = torch_device

    @classmethod
    def of(cls, device: str, threads: int) -> "Backend":
        if device == "cpu":
            return cls()
        from hpcrl.nn.optim import torch_device

        return cls(str(torch_device(device, threads)))

    def array(self, values: NDArray[Any]) -> Array:
        floats = np.ascontiguousarray(values, np.float32)
        return self.xp.tensor(floats, device=self.device) if self.device else floats

    def full(self, shape: Sequence[int], value: float) -> Array:
        return self.array(np.full(shape, value, np.float32))

    def to_numpy(self, array: Array) -> Floats:
        return np.array(array.cpu().numpy() if self.device else array)

    def scalar(self, number: Array) -> Array:
        """Return numpy's number as Python's. A tensor stays one, since reading it would stall a GPU."""
        return number if self.device else float(number)


class Parameters:
    """Named arrays and their gradients as views of two vectors, so that Adam's step is a few calls."""

    def __init__(self, backend: Backend, weights: Mapping[str, NDArray[Any]]) -> None:
        self.backend = backend
        names = sorted(weights)
        self.vector = backend.array(np.concatenate([weights[name].ravel() for name in names]))
        self.gradient = backend.full(self.vector.shape, 0)
        self.values: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        start = 0
        for name in names:
            end = start + weights[name].size
            self.values[name] = self.vector[start:end].reshape(weights[name].shape)
            self.gradients[name] = self.gradient[start:end].reshape(weights[name].shape)
            start = end

    def weights(self) -> Weights:
        return {name: self.backend.to_numpy(values) for name, values in self.values.items()}


def with_prefix(weights: Mapping[str, Array], *prefixes: str) -> dict[str, Array]:
    return {name: values for name, values in weights.items() if name.startswith(prefixes)}


def layers_of(arrays: Mapping[str, Array], network: str) -> list[Array]:
    return [arrays[f"{network}.{index}"] for index in range(len(with_prefix(arrays, f"{network}.")))]


class Mlp:
    """An ensemble of MLPs on the same inputs. A layer is [members, outputs, inputs + 1], the bias last."""

    def __init__(self, parameters: Parameters, name: str, activation: Literal["relu", "tanh"]) -> None:
        self._backend, self._xp = parameters.backend, parameters.backend.xp
        self._is_relu = activation == "relu"
        self._layers = layers_of(parameters.values, name)
        self._gradients = layers_of(parameters.gradients, name)
        self._batch = 0

    def forward(self, *inputs: Array) -> Array:
        """Stack the inputs, each [n, B], and return the outputs [members, outputs, B]."""
        xp, row = self._xp, 0
        if inputs[0].shape[1] != self._batch:
            self._allocate(inputs[0].shape[1])
        for part in inputs:
            self._stacked[row : row + len(part)] = part
            row += len(part)
        for layer, layer_input, hidden in zip(self._layers, self._inputs, self._hidden, strict=False):
            xp.matmul(layer, layer_input, out=hidden)
            if self._is_relu:
                xp.maximum(hidden, self._zeros[: hidden.shape[1]], out=hidden)
            else:
                xp.tanh(hidden, out=hidden)
        return self._layers[-1] @ self._inputs[-1]

    def backward(self, grad: Array) -> None:
        """Set the gradient of the weights, given that of the last `forward`'s outputs."""
        for index in reversed(range(len(self._layers))):
            self._xp.matmul(grad, self._inputs[index].mT, out=self._gradients[index])
            if index:
                grad = self._backpropagate(index, grad)

    def input_grad(self, grad: Array, count: int) -> Array:
        """Return the gradient [count, B] of the last `count` inputs, summed over the members."""
        for index in reversed(range(1, len(self._layers))):
            grad = self._backpropagate(index, grad)
        return (self._layers[0][:, :, -count - 1 : -1].mT @ grad).sum(0)

    def _backpropagate(self, index: int, grad: Array) -> Array:
        """Carry a gradient back through a layer and the activation before it."""
        hidden, out = self._hidden[index - 1], self._hidden_grads[index - 1]
        product = self._xp.multiply if grad.shape[1] == 1 else self._xp.matmul  # BLAS is slow at one output.
        product(self._layers[index][:, :, :-1].mT, grad, out=out)
        out *= hidden > 0 if self._is_relu else 1 - hidden * hidden
        return out

    def _allocate(self, batch: int) -> None:
        """Make the buffers. Each layer's input ends in a row of ones, which multiplies the bias."""
        full, members = self._backend.full, len(self._layers[0])
        self._batch = batch
        self._stacked = full((self._layers[0].shape[2], batch), 1)
        self._inputs = [self._xp.broadcast_to(self._stacked, (members, *self._stacked.shape))]
        self._inputs += [full((members, layer.shape[2], batch), 1) for layer in self._layers[1:]]
        self._hidden = [layer_input[:, :-1] for layer_input in self._inputs[1:]]
        self._hidden_grads = [full(hidden.shape, 0) for hidden in self._hidden]
        self._zeros = full((max(hidden.shape[1] for hidden in self._hidden), batch), 0)


class ResidualMlp:
    """An ensemble with SimBa's layout (Lee et al. 2025, arXiv:2410.09754), and the interface of `Mlp`.

    Its four layers embed the inputs, widen and narrow a residual branch, and give the outputs. The branch and
    the last layer see the features divided by their root mean square.
    """

    def __init__(self, parameters: Parameters, name: str) -> None:
        self._backend, self._xp = parameters.backend, parameters.backend.xp
        self._layers = layers_of(parameters.values, name)
        self._gradients = layers_of(parameters.gradients, name)
        self._batch = 0

    def forward(self, *inputs: Array) -> Array:
        xp, row, (embed, widen, narrow, head) = self._xp, 0, self._layers
        if inputs[0].shape[1] != self._batch:
            self._allocate(inputs[0].shape[1])
        for part in inputs:
            self._inputs[0][0, row : row + len(part)] = part
            row += len(part)
        features, hidden = embed @ self._inputs[0], self._inputs[2][:, :-1]
        self._normalise(features, 1)
        xp.matmul(widen, self._inputs[1], out=hidden)
        xp.maximum(hidden, self._zeros, out=hidden)
        features += narrow @ self._inputs[2]
        self._normalise(features, 3)
        return head @ self._inputs[3]

    def backward(self, grad: Array) -> None:
        for layer_grad, layer_input, out in zip(
            self._grads(grad), self._inputs, self._gradients, strict=True
        ):
            self._xp.matmul(layer_grad, layer_input.mT, out=out)

    def input_grad(self, grad: Array, count: int) -> Array:
        return (self._layers[0][:, :, -count - 1 : -1].mT @ self._grads(grad)[0]).sum(0)

    def _grads(self, grad: Array) -> tuple[Array, ...]:
        """Return the gradient of each layer's outputs, given that of the last."""
        _, widen, narrow, head = (layer[:, :, :-1].mT for layer in self._layers)
        sum_grad = self._through_norm(head * grad if grad.shape[1] == 1 else head @ grad, 3)
        hidden_grad = narrow @ sum_grad
        hidden_grad *= self._inputs[2][:, :-1] > 0
        return sum_grad + self._through_norm(widen @ hidden_grad, 1), hidden_grad, sum_grad, grad

    def _normalise(self, features: Array, index: int) -> None:
        """Make the normalised features the input of a layer."""
        self._factors[index] = (self._column_means(features, features) + NORM_EPSILON) ** -0.5
        self._xp.multiply(features, self._factors[index], out=self._inputs[index][:, :-1])

    def _through_norm(self, grad: Array, index: int) -> Array:
        normalised = self._inputs[index][:, :-1]
        grad -= normalised * self._column_means(grad, normalised)
        grad *= self._factors[index]
        return grad

    def _column_means(self, first: Array, second: Array) -> Array:
        """Return the mean product of two arrays [members, features, B] as [members, 1, B]."""
        return self._xp.einsum("mfb,mfb->mb", first, second)[:, None] / first.shape[1]

    def _allocate(self, batch: int) -> None:
        full, members = self._backend.full, len(self._layers[0])
        self._batch, self._factors = batch, dict[int, Array]()
        self._inputs = [
            full((members if n else 1, layer.shape[2], batch), 1) for n, layer in enumerate(self._layers)
        ]
        self._zeros = full((self._layers[1].shape[1], batch), 0)
