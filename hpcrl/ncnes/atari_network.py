"""The Atari network, with virtual batch normalisation (Salimans et al. 2016) folded into its weights.

An individual lives for one episode, so there is no time to build a graph for it. Here a layer is one copy of
its patches and one BLAS product, and a rank needs neither torch nor onnxruntime.
"""

from collections.abc import Iterable

import numpy as np

from hpcrl.ncnes.model import Architecture, Array, Policy

EPSILON = 1e-5
STRIDES = 4, 2, 1
CELL = STRIDES[
    0
]  # Cells of 4 x 4 pixels make the first layer 2 x 2 with stride 1, and its patches long runs.


def fold(
    weights: Array, bias: Array, scale: Array, shift: Array, outputs: Array, *, epsilon: float = EPSILON
) -> tuple[Array, Array]:
    """Return the weights [C, ...] and bias [C] of a layer that includes its batch norm.

    outputs: [N, C], what the plain layer gives for the reference batch. They are normalised in place.
    """
    mean = outputs.mean(axis=0, dtype=np.float64)
    outputs -= mean.astype(outputs.dtype)
    variance = np.square(outputs).mean(axis=0, dtype=np.float64)
    gain = (scale / np.sqrt(variance + epsilon)).astype(weights.dtype)
    outputs *= gain
    outputs += shift
    folded = weights * gain.reshape(-1, *[1] * (weights.ndim - 1))
    return folded, (gain * (bias - mean) + shift).astype(weights.dtype)


class AtariNetwork:
    """One individual. `layers` has its folded weights and biases, in the shapes that torch and ONNX use."""

    def __init__(self, architecture: Architecture, policy: Policy) -> None:
        *convolutions, dense, head = architecture.layers(policy.weights)
        self.layers: list[tuple[Array, Array]] = []
        self._convolutions: list[_Convolution] = []
        images: Iterable[Array] = map(_cells, policy.calibration)
        for stride, (weights, bias, scale, shift) in zip(STRIDES, convolutions, strict=True):
            plain = _Convolution(weights, bias, stride)
            outputs = np.stack([plain(image) for image in images])
            self.layers.append(fold(weights, bias, scale, shift, outputs.reshape(-1, len(bias))))
            self._convolutions.append(_Convolution(*self.layers[-1], stride))
            images = _relu(outputs)
        weights, bias, scale, shift = dense
        features = np.stack([_channels_first(image) for image in images])
        self.layers += [fold(weights, bias, scale, shift, features @ weights.T + bias), (head[0], head[1])]

    def __call__(self, observation: Array) -> Array:
        """Return a score for each action, from one uint8 observation [4, 84, 84]."""
        image = _cells(observation)
        for convolution in self._convolutions:
            image = _relu(convolution(image))
        (dense, dense_bias), (head, head_bias) = self.layers[-2:]
        return head @ _relu(dense @ _channels_first(image) + dense_bias) + head_bias


class _Convolution:
    """Works on one square image [H, W, C]."""

    def __init__(self, weights: Array, bias: Array, stride: int) -> None:
        outputs, inputs, size, _ = weights.shape
        if stride == CELL:
            size, stride = size // CELL, 1
            by_patch = weights.reshape(outputs, inputs, size, CELL, size, CELL).transpose(2, 4, 1, 3, 5, 0)
        else:
            by_patch = weights.transpose(2, 3, 1, 0)
        self._matrix = np.ascontiguousarray(by_patch).reshape(-1, outputs)
        self._bias, self._size, self._stride = bias, size, stride

    def __call__(self, image: Array) -> Array:
        size, stride = self._size, self._stride
        side = (len(image) - size) // stride + 1
        row, column, item = image.strides
        shape, strides = (side, side, size, size * image.shape[2]), (stride * row, stride * column, row, item)
        patches = np.ndarray(shape, image.dtype, image, strides=strides).reshape(side * side, -1)
        outputs = patches @ self._matrix
        outputs += self._bias
        return outputs.reshape(side, side, -1)


def _cells(observation: Array) -> Array:
    """Return [21, 21, 64] within 0..1 from [4, 84, 84]. Four pixels move at a time, as one integer."""
    frames, side = len(observation), observation.shape[1] // CELL
    runs = np.ascontiguousarray(observation, np.uint8).view(np.uint32).reshape(frames, side, CELL, side)
    cells = np.ascontiguousarray(runs.transpose(1, 3, 0, 2)).view(np.uint8).astype(np.float32)
    cells *= np.float32(1 / 255)
    return cells.reshape(side, side, -1)


def _channels_first(image: Array) -> Array:
    return image.transpose(2, 0, 1).ravel()


def _relu(values: Array) -> Array:
    return np.maximum(values, 0, out=values)
