"""The actor-critic loss and its gradient in one pass. In torch it would cost more than a small network."""

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.returns import Floats
from hpcrl.runtime.kernels import kernel

MIN_PROBABILITY = 1e-6
TERMS = ("policy_loss", "entropy", "value_loss")


@kernel
def importance_ratios(policy: Floats, actions: NDArray[np.int64], behaviour: Floats) -> Floats:
    """policy: [T, B, A]. The others, and the result, are [T, B]."""
    ratios = np.empty_like(behaviour)
    for t, game in np.ndindex(actions.shape):
        ratios[t, game] = policy[t, game, actions[t, game]] / behaviour[t, game]
    return ratios


@kernel
def loss_and_gradient(
    policy: Floats,
    errors: Floats,
    actions: NDArray[np.int64],
    advantages: Floats,
    valid: NDArray[np.bool_],
    entropy_weight: float,
    value_weight: float,
) -> tuple[float, Floats, Floats, Floats]:
    """Sum -A l(a) - entropy_weight H + value_weight huber(error) over the valid steps, and divide by B.

    policy: [T, B, A]; l is log(policy + MIN_PROBABILITY), and H is -sum(policy l).
    errors: [T, B], the values less their targets. Rows of these two beyond T get no gradient.
    Returns the loss, its gradients by the logits and by the values, and the means of the TERMS.
    """
    _, games, choices = policy.shape
    by_logits, by_values = np.zeros_like(policy), np.zeros_like(errors)
    by_policy, terms, count = np.empty(choices), np.zeros(3), 0
    for t, game in np.ndindex(actions.shape):
        if not valid[t, game]:
            continue
        count += 1
        expected = 0.0
        for action in range(choices):
            probability = policy[t, game, action]
            floored = probability + MIN_PROBABILITY
            log = np.log(floored)
            advantage = advantages[t, game] if action == actions[t, game] else 0.0
            terms[0] -= advantage * log
            terms[1] -= probability * log
            by_policy[action] = entropy_weight * (log + probability / floored) - advantage / floored
            expected += probability * by_policy[action]
        for action in range(choices):  # Back through the softmax.
            by_logits[t, game, action] = policy[t, game, action] * (by_policy[action] - expected) / games
        error = errors[t, game]
        slope = np.sign(error) if abs(error) > 1 else error
        terms[2] += slope * (error - slope / 2)
        by_values[t, game] = value_weight * slope / games
    loss = (terms[0] - entropy_weight * terms[1] + value_weight * terms[2]) / games
    for term in range(3):
        terms[term] /= max(1, count)
    return loss, by_logits, by_values, terms
