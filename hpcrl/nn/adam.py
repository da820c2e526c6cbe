"""Adam on a plain vector, for a few numbers on a rank that does without torch and without kernels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

BETAS = 0.9, 0.999
EPSILON = 1e-8


class Adam:
    """Adam (Kingma and Ba 2015, arXiv:1412.6980), which moves `parameters` [N] in place."""

    def __init__(self, parameters: NDArray[Any]) -> None:
        self._parameters, self._steps = parameters, 0
        self._mean, self._square = np.zeros_like(parameters), np.zeros_like(parameters)

    def step(self, gradient: NDArray[Any], rate: float) -> None:
        self._steps += 1
        self._mean[:] = BETAS[0] * self._mean + (1 - BETAS[0]) * gradient
        self._square[:] = BETAS[1] * self._square + (1 - BETAS[1]) * np.square(gradient)
        correction = math.sqrt(1 - BETAS[1] ** self._steps)
        direction = self._mean / (np.sqrt(self._square) + EPSILON * correction)
        self._parameters -= direction * (rate * correction / (1 - BETAS[0] ** self._steps))

    def state(self) -> dict[str, Any]:
        return {"steps": self._steps, "mean": self._mean.copy(), "square": self._square.copy()}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self._mean[:], self._square[:] = state["mean"], state["square"]
