"""A network's weights as numpy arrays, for ranks that do without torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.errors import Fault

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Weights = dict[str, NDArray[Any]]


class Parameters:
    """Named arrays and their gradients as views of two vectors, so that a step or a sum is one call."""

    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        names = sorted(weights)  # So that all ranks agree, wherever their weights came from.
        self._shapes = {name: weights[name].shape for name in names}
        sizes = [weights[name].size for name in names]
        self.places = dict(zip(names, np.cumsum([0, *sizes[:-1]]).tolist(), strict=True))
        self.vector = self.joined(weights)
        self.gradient = np.zeros_like(self.vector)
        self.values, self.gradients = self.split(self.vector), self.split(self.gradient)

    def joined(self, arrays: Mapping[str, NDArray[Any]]) -> Floats:
        """Return arrays with the parameters' names and shapes as one vector."""
        return np.concatenate([arrays[name].ravel() for name in self._shapes], dtype=np.float32)

    def split(self, vector: Floats) -> Weights:
        """Return the views of a vector that have the parameters' names and shapes."""
        parts = np.split(vector, list(self.places.values())[1:])
        return {
            name: part.reshape(self._shapes[name]) for name, part in zip(self._shapes, parts, strict=True)
        }

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        for name, values in self.values.items():
            values[...] = weights[name]


def require_finite_gradient(norm: float, step: float) -> float:
    """Return the norm of an optimiser step's gradient, or raise if learning has diverged."""
    if not math.isfinite(norm):
        raise Fault(f"the loss or its gradient is non-finite at update {int(step)}. Lower the learning rate.")
    return norm
