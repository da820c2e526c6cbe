"""Adam on a plain vector, for ranks that do without torch."""

import math
from typing import Any

import numpy as np

BETAS = 0.9, 0.999


class Adam:
    """Adam (Kingma and Ba 2015, arXiv:1412.6980), which moves `parameters` [N] in place.

    `xp` is numpy, or torch for a vector on a GPU: the code uses only what the two spell alike.
    """

    def __init__(self, parameters: Any, *, epsilon: float = 1e-8, xp: Any = np) -> None:
        self._parameters, self._epsilon, self._xp = parameters, epsilon, xp
        self._mean, self._square, self._work = (xp.zeros_like(parameters) for _ in range(3))
        # A CUDA graph would keep a Python number as it was at the capture.
        self._steps: Any = 0 if xp is np else parameters.new_zeros((), dtype=xp.float64)
        self._sqrt = math.sqrt if xp is np else xp.sqrt

    def step(self, gradient: Any, rate: float) -> None:
        xp, work = self._xp, self._work
        self._steps += 1
        self._mean *= BETAS[0]
        self._mean += xp.multiply(gradient, 1 - BETAS[0], out=work)
        self._square *= BETAS[1]
        self._square += xp.multiply(xp.square(gradient, out=work), 1 - BETAS[1], out=work)
        correction = self._sqrt(1 - BETAS[1] ** self._steps)
        xp.sqrt(self._square, out=work)
        work += self._epsilon * correction
        xp.divide(self._mean, work, out=work)
        work *= rate * correction / (1 - BETAS[0] ** self._steps)
        self._parameters -= work
        # Dead units' moments would turn denormal, which slows a CPU severalfold.
        if xp is np and self._steps % 100 == 0:
            for moment in (self._mean, self._square):
                moment[abs(moment) <= 1e-30] = 0

    def state(self) -> dict[str, Any]:
        return {
            "steps": int(self._steps),
            "mean": self._on_host(self._mean),
            "square": self._on_host(self._square),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if self._xp is np:
            self._steps = state["steps"]
        else:
            self._steps.fill_(state["steps"])
        self._mean[:] = self._xp.asarray(state["mean"])
        self._square[:] = self._xp.asarray(state["square"])

    def _on_host(self, moment: Any) -> Any:
        return np.array(moment if self._xp is np else moment.cpu().numpy())
