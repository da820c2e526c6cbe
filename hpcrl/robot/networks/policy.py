"""Choosing SAC's actions [B, A], in units where the bounds are -1 and 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats
from hpcrl.rl.inference import Inference
from hpcrl.rl.model import Model
from hpcrl.rl.policy import PolicyOutput
from hpcrl.robot.networks.architecture import Architecture
from hpcrl.robot.networks.compiled import CompiledActing
from hpcrl.runtime.kernels import kernel

MIN_LOG_STD, MAX_LOG_STD = -20.0, 2.0


class SquashedPolicy:
    """The tanh of a Gaussian. Its greedy action is the tanh of the mean."""

    def __init__(self, model: Model, device: str = "cpu", threads: int | None = None) -> None:
        self._actions = model.spaces.outputs
        self.inference: Inference
        if device == "cpu" and Architecture.of(model).is_dense:
            self.inference = CompiledActing(model)
        else:
            from hpcrl.robot.networks.plain import torch_acting

            self.inference = torch_acting(model, device, threads)

    def act(self, observations: NDArray[Any], state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        (outputs,) = self.inference.submit(np.ascontiguousarray(observations)).result()
        shape = len(outputs), self._actions
        actions = np.zeros(shape, np.float32) if rng is None else rng.standard_normal(shape, np.float32)
        _squash(outputs, actions)
        return PolicyOutput(actions)


class UniformPolicy:
    """Random actions, for the warm-up."""

    def __init__(self, actions: int) -> None:
        self._actions = actions

    def act(self, observations: NDArray[Any], state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        assert rng
        return PolicyOutput(rng.uniform(-1, 1, (len(observations), self._actions)).astype(np.float32))


@kernel
def _squash(outputs: Floats, noise: Floats) -> None:
    """Turn noise [B, A] into the actions that it draws from means and log deviations [B, 2 * A]."""
    count, actions = noise.shape
    for number in range(count):
        for component in range(actions):
            deviation = np.exp(min(max(outputs[number, actions + component], MIN_LOG_STD), MAX_LOG_STD))
            noise[number, component] = np.tanh(
                outputs[number, component] + deviation * noise[number, component]
            )
