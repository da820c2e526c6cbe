"""Linear policies and tanh MLPs, many individuals in one pass."""

from collections.abc import Sequence

import numpy as np

from hpcrl.ncnes.model import Architecture, Array, Policy

INPUT_LIMIT = 10.0  # Standard deviations. An input that has hardly varied yet must not swamp the rest.


def standardisation(moments: Array) -> tuple[Array, Array]:
    """Return the mean and the inverse deviation from a count, a sum and a sum of squares [3, inputs]."""
    count, total, squares = moments
    mean = total / np.maximum(count, 1)
    variance = np.where(count > 1, squares / np.maximum(count, 1) - mean**2, 1)
    return mean.astype(np.float32), (np.maximum(variance, 1e-8) ** -0.5).astype(np.float32)


class DenseNetworks:
    """B individuals, each with its own weights and its own row of inputs.

    Each row is a product of its own, so its result does not depend on which others share the batch.
    """

    def __init__(self, architecture: Architecture, policies: Sequence[Policy]) -> None:
        layers = architecture.layers(np.stack([policy.weights for policy in policies]))
        self._layers = [(weights.copy(), bias[:, :, None].copy()) for weights, bias in layers]
        self._scaling = None
        if architecture.normalised:
            self._scaling = np.stack([standardisation(policy.calibration) for policy in policies], axis=1)

    def __call__(self, inputs: Array) -> Array:
        """Return the outputs [B, outputs] for float32 inputs [B, inputs]."""
        if self._scaling is not None:
            inputs = np.clip((inputs - self._scaling[0]) * self._scaling[1], -INPUT_LIMIT, INPUT_LIMIT)
        signal = inputs[:, :, None]
        for weights, bias in self._layers[:-1]:
            signal = np.tanh(weights @ signal + bias)
        weights, bias = self._layers[-1]
        return (weights @ signal + bias)[:, :, 0]

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other individuals, whose episodes are over."""
        self._layers = [
            (weights.take(rows, axis=0), bias.take(rows, axis=0)) for weights, bias in self._layers
        ]
        if self._scaling is not None:
            self._scaling = self._scaling.take(rows, axis=1)
