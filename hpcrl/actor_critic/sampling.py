"""Choosing actions, and knowing how likely each choice was."""

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.kernels import kernel


@kernel
def sample_actions(
    logits: NDArray[np.float32], uniforms: NDArray[np.float64], epsilon: float, greedy: bool
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Draw from the policy, or its likeliest action, mixed with `epsilon` of the uniform distribution.

    logits: [B, A]. uniforms: [B], from [0, 1). Returns actions [B] and the mixture's probabilities of them.
    """
    games, choices = logits.shape
    actions, behaviour = np.zeros(games, np.int64), np.ones(games, np.float32)
    weights = np.empty(choices)
    for game in range(games):
        likeliest, total = np.argmax(logits[game]), 0.0
        for action in range(choices):
            gap = logits[game, action] - logits[game, likeliest]
            weights[action] = action == likeliest if greedy else np.exp(gap)
            total += weights[action]
        left = uniforms[game]
        for action in range(choices):
            probability = (1 - epsilon) * weights[action] / total + epsilon / choices
            if probability > 1e-30:  # So rounding cannot end on an action that is never taken.
                actions[game], behaviour[game] = action, probability
                left -= probability
                if left < 0:
                    break
    return actions, behaviour
