"""Standardising observations by the statistics of those seen so far."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class RunningMeanStd:
    """The mean and variance of each input, kept as a count, a sum and a sum of squares: [3, inputs].

    Sums merge by addition, so the result does not depend on how the observations were split over ranks,
    as long as the parts are merged in one order.
    """

    def __init__(self, moments: NDArray[np.float64]) -> None:
        self.moments = moments

    @classmethod
    def empty(cls, inputs: int) -> "RunningMeanStd":
        return cls(np.zeros((3, inputs)))

    def update(self, batch: NDArray[Any]) -> None:
        """Add observations [N, inputs]."""
        self.moments[0] += len(batch)
        self.moments[1] += batch.sum(0, dtype=np.float64)
        self.moments[2] += np.square(batch, dtype=np.float64).sum(0)

    def merge(self, other: "RunningMeanStd") -> None:
        self.moments += other.moments

    def shift_and_scale(self, min_variance: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what standardises an input as `(input - shift) * scale`.

        The scale is 1 until there are two observations. `min_variance` bounds it for an input that has
        hardly moved yet, and may do so later.
        """
        count, total, squares = self.moments
        mean = total / np.maximum(count, 1)
        variance = np.where(count > 1, squares / np.maximum(count, 1) - mean**2, 1)
        return mean.astype(np.float32), (np.maximum(variance, min_variance) ** -0.5).astype(np.float32)
