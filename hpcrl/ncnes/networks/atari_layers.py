"""Layers for one image at a time, which skip the work that an Atari screen does not need.

Both kinds apply a ReLU to their input, which leaves pixels as they are. Images have their channels last.
"""

import numpy as np

from hpcrl.ncnes.networks.architecture import Array
from hpcrl.runtime.kernels import kernel


class Convolution:
    """A convolution that recomputes only the outputs whose patch has changed since the last image.

    weights: [size, size, channels, outputs].
    """

    def __init__(self, weights: Array, bias: Array, *, side: int, stride: int) -> None:
        size, _, channels, outputs = weights.shape
        self._matrix = np.ascontiguousarray(weights).reshape(-1, outputs)
        self._bias, self._size, self._stride = bias.copy(), size, stride
        self._last_image = np.full((side, side, channels), np.nan, np.float32)
        places = (side - size) // stride + 1
        self._outputs = np.empty((places, places, outputs), np.float32)
        self._patches = np.empty((places**2, len(self._matrix)), np.float32)

    def __call__(self, image: Array) -> Array:
        """Return the outputs, which the next call overwrites."""
        places = _gather_changes(image, self._last_image, self._size, self._stride, self._patches)
        _scatter(self._patches[: len(places)] @ self._matrix, self._bias, places, self._outputs)
        return self._outputs

    def forget(self) -> None:
        """Drop the last image. Rounding depends on how many patches change, so each episode starts afresh."""
        self._last_image.fill(np.nan)


class Dense:
    """A linear layer that reads no weights for zero inputs, since a node's ranks compete for its cache.

    weights: [..., outputs].
    """

    def __init__(self, weights: Array, bias: Array) -> None:
        self._matrix, self._bias = np.ascontiguousarray(weights).reshape(-1, len(bias)), bias.copy()

    def __call__(self, image: Array) -> Array:
        return _sparse_product(image.reshape(-1), self._matrix, self._bias)


def compile_all() -> None:
    weights, bias = np.ones((1, 1, 1, 1), np.float32), np.ones(1, np.float32)
    outputs = Convolution(weights, bias, side=1, stride=1)(weights[0])
    Dense(weights, bias)(outputs)


@kernel
def _gather_changes(image: Array, last_image: Array, size: int, stride: int, patches: Array) -> Array:
    """Fill the first rows of `patches` with those that have changed, and return their places [n, 2]."""
    side, _, channels = image.shape
    changed = np.empty((side, side), np.bool_)
    for y in range(side):
        for x in range(side):
            differs = False
            for channel in range(channels):
                value = max(image[y, x, channel], np.float32(0))
                differs |= value != last_image[y, x, channel]
                last_image[y, x, channel] = value
            changed[y, x] = differs
    places, count = np.empty((len(patches), 2), np.int64), 0
    rows, run = last_image.reshape(side, -1), size * channels
    for top in range(0, side - size + 1, stride):
        for left in range(0, side - size + 1, stride):
            stale = False
            for down in range(size):
                for across in range(size):
                    stale |= changed[top + down, left + across]
            if stale:
                for down in range(size):
                    source, target = rows[top + down, left * channels :], patches[count, down * run :]
                    for i in range(run):
                        target[i] = source[i]
                places[count, 0], places[count, 1] = top // stride, left // stride
                count += 1
    return places[:count]


@kernel
def _scatter(products: Array, bias: Array, places: Array, outputs: Array) -> None:
    for row in range(len(places)):
        y, x = places[row, 0], places[row, 1]
        for channel in range(len(bias)):
            outputs[y, x, channel] = products[row, channel] + bias[channel]


@kernel
def _sparse_product(inputs: Array, matrix: Array, bias: Array) -> Array:
    """Return relu(inputs) @ matrix + bias."""
    rows, values = np.zeros(len(inputs) + 4, np.uint32), np.zeros(len(inputs) + 4, np.float32)
    count = 0
    for row in range(len(inputs)):
        rows[count], values[count] = row, inputs[row]
        count += inputs[row] > 0  # A branch here would be mispredicted half of the time.
    values[count] = 0
    total = bias.copy()
    for i in range(0, count, 4):  # Four rows to a pass over the totals.
        a, b, c, d = matrix[rows[i]], matrix[rows[i + 1]], matrix[rows[i + 2]], matrix[rows[i + 3]]
        va, vb, vc, vd = values[i], values[i + 1], values[i + 2], values[i + 3]
        for j in range(len(total)):
            total[j] += (va * a[j] + vb * b[j]) + (vc * c[j] + vd * d[j])
    return total
