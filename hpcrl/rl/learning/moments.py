"""Running statistics that make learning independent of a task's units.

All are kept as sums, which merge by addition. So they do not depend on how experience was split over ranks,
as long as the parts are merged in one order.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

INPUT_LIMIT = 10.0  # Standard deviations. An input that has hardly varied yet must not swamp the rest.
ROUNDING = 1e-12  # A variance under this share of the mean square comes from float32, and not from the task.
# A pretrained model's normalisation is given up where the new task's values are this far from what it
# expects: in standard deviations for an input, and as a factor for rewards.
FAR_INPUTS, FAR_REWARDS = INPUT_LIMIT / 2, 30.0
FEWEST_OBSERVATIONS, FEWEST_REWARDS = 1000, 100  # To judge that by. An episode's start is not typical.


class RunningMeanStd:
    """The mean and variance of each input, kept as a count, a sum and a sum of squares: [3, inputs]."""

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

    def shift_and_scale(self, min_variance: float = 0.0) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what standardises an input as `(input - shift) * scale`.

        The scale is 1 until there are two observations. `min_variance` bounds it, in the task's units.
        Without that, an input is ignored until it has varied.
        """
        count, total, squares = self.moments
        mean = total / np.maximum(count, 1)
        variance = np.where(count > 1, squares / np.maximum(count, 1) - mean**2, 1)
        if min_variance:
            variance = np.maximum(variance, min_variance)
        else:
            variance = np.where(variance > ROUNDING * mean**2, variance, np.inf)
        return mean.astype(np.float32), (variance**-0.5).astype(np.float32)


class PretrainedScaling:
    """The normalisation that a run's first weights were made for, each part of which stands while it suits.

    An input that was constant then, or that would now be clipped, follows the run's own statistics instead.
    So do rewards of another size.

    values: the reward scale, each input's shift, and each input's scale. A scale of 0 follows the run.
    """

    def __init__(self, values: NDArray[np.float64]) -> None:
        self.values = values
        self._shift, self._scale = values[1:].reshape(2, -1)

    @classmethod
    def of(cls, shift: ArrayLike, scale: ArrayLike, reward_scale: float = 0.0) -> "PretrainedScaling":
        return cls(np.concatenate([[reward_scale], shift, scale], dtype=np.float64))

    @classmethod
    def empty(cls, inputs: int) -> "PretrainedScaling":
        """Return that of a run which has no first weights, and so follows its own statistics alone."""
        return cls(np.zeros(1 + 2 * inputs))

    def drop_far_inputs(self, statistics: RunningMeanStd) -> None:
        count, total, squares = statistics.moments
        distance = (squares - 2 * self._shift * total) / np.maximum(count, 1) + self._shift**2  # Squared.
        self._scale[(count >= FEWEST_OBSERVATIONS) & (distance * self._scale**2 > FAR_INPUTS**2)] = 0

    def shift_and_scale(
        self, statistics: RunningMeanStd, min_variance: float = 0.0
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        shift, scale = statistics.shift_and_scale(min_variance)
        stands = self._scale != 0
        shift[stands], scale[stands] = self._shift[stands], self._scale[stands]
        return shift, scale

    def reward_scale(self, moments: NDArray[np.float64], size: float = 1.0) -> float:
        """Return the factor for rewards. The run's own gives the values behind `moments` this mean size."""
        own = size * reward_scale(moments)
        if moments[0] >= FEWEST_REWARDS and not 1 / FAR_REWARDS < self.values[0] / own < FAR_REWARDS:
            self.values[0] = 0
        return float(self.values[0]) or own


class DiscountedReturns:
    """The discounted sum of each of B environments' rewards since its episode began."""

    def __init__(self, envs: int, discount: float) -> None:
        self.returns, self._discount = np.zeros(envs), discount

    def moments(self, rewards: NDArray[Any], ends: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Follow the next steps [T, B], and return the `size_moments` of the returns after each."""
        returns, carried = rewards.astype(np.float64), np.where(ends, 0, self._discount)
        for t in range(len(returns)):
            returns[t] += self.returns
            self.returns = returns[t] * carried[t]
        return size_moments(returns)


def size_moments(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return the count and the summed size of the values that are not zero: [2].

    With the zeros, a rare reward would be scaled up by its rarity.
    """
    return np.array([np.count_nonzero(values), np.abs(values).sum(dtype=np.float64)])


def reward_scale(moments: NDArray[np.float64]) -> float:
    """Return the factor that gives the values behind some `size_moments` a mean size of 1."""
    count, total = moments.tolist()
    return count / total if total else 1.0
