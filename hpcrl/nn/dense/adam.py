"""Adam (Kingma and Ba 2015, arXiv:1412.6980) as one kernel."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcrl.nn.arrays import Floats, Parameters, require_finite_gradient
from hpcrl.runtime.kernels import kernel

BETAS = np.float32(0.9), np.float32(0.999)
SMALLEST_MOMENT = np.float32(1e-30)  # Dead units' moments would turn denormal, which slows a CPU severalfold.


class Adam:
    """Moves `parameters` by their gradient. Its state is like that of `FlatAdamW.state_by_name`."""

    def __init__(self, parameters: Parameters, *, epsilon: float = 1e-8) -> None:
        self._parameters, self._epsilon, self.steps = parameters, epsilon, 0
        self._mean, self._square = np.zeros((2, len(parameters.vector)), np.float32)

    def step(self, rate: float, *, max_norm: float | None = None) -> float:
        """Apply the gradient, clear it, and return its norm. A non-finite one changes nothing, and raises."""
        vector, gradient = self._parameters.vector, self._parameters.gradient
        settings = float(rate), self._epsilon, float(max_norm or math.inf)
        norm = adam_step(vector, gradient, self._mean, self._square, self.steps + 1, *settings)
        self.steps += 1
        return require_finite_gradient(norm, self.steps)

    def state(self) -> dict[str, Any]:
        split = self._parameters.split
        return {"steps": self.steps, "mean": split(self._mean), "square": split(self._square)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        self._mean[:], self._square[:] = (self._parameters.joined(state[name]) for name in ("mean", "square"))


@kernel
def adam_step(
    parameters: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    number: int,
    rate: float,
    epsilon: float,
    max_norm: float,
) -> float:
    """Take step `number`, from 1, unless the gradient's norm is not finite. Return that norm."""
    norm = math.sqrt(_sum_of_squares(gradient))
    if not math.isfinite(norm):
        return norm
    factor, correction = np.float32(max_norm / norm if norm > max_norm else 1), math.sqrt(1 - 0.999**number)
    size, floor = np.float32(rate * correction / (1 - 0.9**number)), np.float32(epsilon * correction)
    zero = np.float32(0)
    for index in range(len(parameters)):
        grad = gradient[index] * factor
        first = BETAS[0] * mean[index] + np.float32(0.1) * grad
        second = BETAS[1] * square[index] + np.float32(0.001) * grad * grad
        mean[index] = first if abs(first) > SMALLEST_MOMENT else zero
        square[index] = second if second > SMALLEST_MOMENT else zero
        parameters[index] -= size * first / (np.sqrt(second) + floor)
        gradient[index] = zero
    return norm


def _sum_of_squares(numbers: Floats) -> float:
    total = 0.0
    for index in range(len(numbers)):
        total += np.float64(numbers[index]) * numbers[index]
    return total


_sum_of_squares = kernel(_sum_of_squares, fastmath={"reassoc"})  # So that it is vectorised.
