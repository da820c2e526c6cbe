"""The policies that act, and the inputs of their networks.

Observations are flat, [B, inputs]. Actions [B, actions] are in units where the bounds are -1 and 1.
"""

from typing import Any

import numpy as np

from hpcrl.rl.policy import PolicyOutput
from hpcrl.robot.learning.networks import Backend, Floats, Mlp, Parameters, Weights, with_prefix
from hpcrl.robot.learning.sac import squashed_sample


class GaussianPolicy:
    """PPO's Gaussian policy, or SAC's tanh-squashed one, whichever the weights are of."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._is_ppo = weights, is_ppo(weights)
        parameters = Parameters(Backend(), with_prefix(weights, "policy."))
        self._network = Mlp(parameters, "policy", "tanh" if self._is_ppo else "relu")

    def act(self, observations: Floats, state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        outputs = self._network.forward(network_inputs(observations, self._weights))[0]
        means = outputs if self._is_ppo else outputs[: len(outputs) // 2]
        if rng is None:
            actions = means if self._is_ppo else np.tanh(means)
        elif self._is_ppo:
            actions = means + np.exp(self._weights["log_std"]) * rng.standard_normal(means.shape, np.float32)
        else:
            actions = squashed_sample(np, outputs, rng.standard_normal(means.shape, np.float32)).actions
        return PolicyOutput(actions.T)


class UniformPolicy:
    """Random actions, for SAC's warm-up."""

    def __init__(self, actions: int) -> None:
        self._actions = actions

    def act(self, observations: Floats, state: Any, rng: np.random.Generator | None) -> PolicyOutput:
        assert rng
        return PolicyOutput(rng.uniform(-1, 1, (len(observations), self._actions)).astype(np.float32))


def is_ppo(weights: Weights) -> bool:
    return "log_std" in weights


def network_inputs(observations: Floats, weights: Weights) -> Floats:
    """Standardise observations [..., B, inputs], and return them as columns [..., inputs, B]."""
    inputs = (observations - weights["input.shift"]) * weights["input.scale"]
    if "input.limit" in weights:
        inputs = np.minimum(np.maximum(inputs, -weights["input.limit"]), weights["input.limit"])
    return np.ascontiguousarray(inputs.mT)
