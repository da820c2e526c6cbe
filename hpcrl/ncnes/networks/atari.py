"""The Atari network, with virtual batch normalisation (Salimans et al. 2016) folded into its weights.

An individual lives for one episode, which leaves no time to build a graph for it in torch or onnxruntime.
"""

from collections.abc import Iterable

import numpy as np

from hpcrl.ncnes.networks.architecture import Architecture, Array, Individual
from hpcrl.ncnes.networks.atari_layers import Convolution, Dense
from hpcrl.rl.policy import PolicyOutput

EPSILON = 1e-5
STRIDES = 4, 2, 1
CELL = STRIDES[0]  # The first layer sees cells of 4 x 4 pixels as channels, and so is 2 x 2 with stride 1.
SIDES = 21, 20, 9, 7, 1  # Of the image that enters each layer.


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


class AtariPolicy:
    """One individual, which plays one episode at a time. `folded` has its layers in ONNX's shapes."""

    def __init__(self, architecture: Architecture, individual: Individual) -> None:
        *body, (head, head_bias) = architecture.layers(individual.weights)
        self.folded: list[tuple[Array, Array]] = []
        images: Iterable[Array] = map(_cells, individual.normalisation)
        for depth, (weights, bias, scale, shift) in enumerate(body):
            plain = _layer(depth, weights, bias)
            images = np.stack([plain(image).copy() for image in images])
            self.folded.append(fold(weights, bias, scale, shift, images.reshape(-1, len(bias))))
        self.folded.append((head, head_bias))
        self._layers = [_layer(depth, *layer) for depth, layer in enumerate(self.folded)]

    def act(self, observations: Array, state: Array | None, rng: object) -> PolicyOutput:
        """Return the outputs [1, actions] for uint8 [1, 4, 84, 84]. The state only marks an episode begun."""
        if state is None:
            state = np.ones(1, np.bool_)
            for layer in self._layers:
                if isinstance(layer, Convolution):
                    layer.forget()
        (observation,) = observations
        signal = _cells(observation)
        for layer in self._layers:
            signal = layer(signal)
        return PolicyOutput(signal[None], state=state)


def _layer(depth: int, weights: Array, bias: Array) -> Convolution | Dense:
    """Rearrange the weights [out, in, ...] of the layer at a depth for images with their channels last."""
    outputs, side = len(weights), SIDES[depth]
    if depth == 0:
        by_cell = weights.reshape(outputs, -1, 2, CELL, 2, CELL).transpose(2, 4, 1, 3, 5, 0)
        return Convolution(by_cell.reshape(2, 2, -1, outputs), bias, side=side, stride=1)
    if depth < len(STRIDES):
        return Convolution(weights.transpose(2, 3, 1, 0), bias, side=side, stride=STRIDES[depth])
    return Dense(weights.reshape(outputs, -1, side, side).transpose(2, 3, 1, 0), bias)


def _cells(observation: Array) -> Array:
    """Return [21, 21, 64] within 0..1 from [4, 84, 84]. Four pixels move at a time, as one integer."""
    frames, side = len(observation), observation.shape[1] // CELL
    runs = np.ascontiguousarray(observation, np.uint8).view(np.uint32).reshape(frames, side, CELL, side)
    cells = np.ascontiguousarray(runs.transpose(1, 3, 0, 2)).view(np.uint8).astype(np.float32)
    cells *= np.float32(1 / 255)
    return cells.reshape(side, side, -1)
