"""Choosing discrete actions from a network's logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.networks.memory import RecurrentInference
from hpcrl.envs.masks import Masks
from hpcrl.rl.inference import Inference
from hpcrl.rl.policy import MaskedPolicy, PolicyOutput
from hpcrl.runtime.kernels import kernel


@dataclass(frozen=True)
class CategoricalPolicy(MaskedPolicy):
    """Its state is the memory of a network that has one. `epsilon` and `greedy` apply when it explores."""

    inference: Inference  # Its first output is the logits [B, A].
    epsilon: float = 0.0
    greedy: bool = False

    def act(
        self,
        observations: NDArray[Any],
        state: Any,
        rng: np.random.Generator | None,
        masks: Masks | None = None,
    ) -> PolicyOutput:
        observations = np.ascontiguousarray(observations)
        if isinstance(self.inference, RecurrentInference):
            logits, state = self.inference.step(observations, state)
        else:
            logits = self.inference.submit(observations).result()[0]
        if masks is not None:
            logits = np.where(masks, logits, np.float32(-np.inf))
        if rng is None:
            return PolicyOutput(logits.argmax(1), state=state)
        actions, log_probs = sample_actions(logits, rng.random(len(logits)), self.epsilon, self.greedy)
        return PolicyOutput(actions, log_probs, state)


@kernel
def sample_actions(
    logits: NDArray[np.float32], uniforms: NDArray[np.float64], epsilon: float, greedy: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Draw from the softmax, or its likeliest action, mixed with `epsilon` of the uniform distribution.

    logits: [B, A], -inf where an action is not allowed. uniforms: [B], from [0, 1).
    Returns actions [B] and their log probabilities [B].
    """
    envs, choices = logits.shape
    actions, log_probs = np.zeros(envs, np.int64), np.zeros(envs)
    weights = np.empty(choices)
    for env in range(envs):
        likeliest, total, allowed = np.argmax(logits[env]), 0.0, 0
        for action in range(choices):
            allowed += logits[env, action] != -np.inf
            if greedy:
                weights[action] = 1.0 if action == likeliest else 0.0
            else:
                weights[action] = np.exp(logits[env, action] - logits[env, likeliest])
            total += weights[action]
        remaining = uniforms[env]
        for action in range(choices):
            if logits[env, action] == -np.inf:
                continue
            probability = (1 - epsilon) * weights[action] / total + epsilon / allowed
            if probability > 1e-30:  # So rounding cannot end on an action that is never taken.
                actions[env], log_probs[env] = action, np.log(probability)
                remaining -= probability
                if remaining < 0:
                    break
    return actions, log_probs
