"""The policies that act, and the standardisation of their inputs.

Observations are flat, [B, inputs]. Actions [B, actions] are in units where the bounds are -1 and 1.
"""

from typing import Any

import numpy as np

from hpcrl.rl.normalisation import RunningMeanStd
from hpcrl.rl.policy import PolicyOutput
from hpcrl.robot.learning.networks import Backend, Floats, Mlp, Parameters, Weights, with_prefix
from hpcrl.robot.learning.sac import squashed_sample

MIN_STD = 0.05  # An input that hardly moved before the first update may do so later.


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


def standardisation(observations: Floats) -> Weights:
    """Return the weights that give these observations mean 0 and deviation 1. With none, they do nothing."""
    statistics = RunningMeanStd.empty(observations.shape[1])
    statistics.update(observations)
    shift, scale = statistics.shift_and_scale(MIN_STD**2)
    return {"input.shift": shift, "input.scale": scale}


def network_inputs(observations: Floats, weights: Weights) -> Floats:
    """Standardise observations [..., B, inputs], and return them as columns [..., inputs, B]."""
    return np.ascontiguousarray(((observations - weights["input.shift"]) * weights["input.scale"]).mT)
