"""The actor-critic loss and its gradient in one pass. In torch it would cost more than a small network."""

import math

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.learning.returns import Floats
from hpcrl.runtime.kernels import kernel

MIN_PROBABILITY = 1e-6  # Added inside every logarithm.
TERMS = ("policy_loss", "entropy", "value_loss")


@kernel
def importance_ratios(probs: Floats, actions: NDArray[np.int64], behaviour_probs: Floats) -> Floats:
    """Return each action's probability in `probs` [T, B, A] over the actor's. The others are [T, B]."""
    ratios = np.empty_like(behaviour_probs)
    for t, env in np.ndindex(actions.shape):
        ratios[t, env] = probs[t, env, actions[t, env]] / behaviour_probs[t, env]
    return ratios


@kernel
def loss_and_gradient(
    probs: Floats,
    errors: Floats,
    actions: NDArray[np.int64],
    advantages: Floats,
    valid: NDArray[np.bool_],
    entropy_weight: float,
    value_weight: float,
) -> tuple[float, Floats, Floats, Floats]:
    """Sum the policy, entropy and Huber value terms over the valid steps, and divide by B.

    probs: [T, B, A].
    errors: [T, B], the values less their targets. Rows of these two beyond T get no gradient.
    Returns the loss, its gradients by the logits and by the values, and the means of the TERMS.
    """
    _, envs, choices = probs.shape
    logits_grad, values_grad, probs_grad = np.zeros_like(probs), np.zeros_like(errors), np.empty(choices)
    policy_loss = entropy = value_loss = 0.0
    count = 0
    for t, env in np.ndindex(actions.shape):
        if not valid[t, env]:
            continue
        count += 1
        expected_grad = 0.0
        for action in range(choices):
            probability = probs[t, env, action]
            floored = probability + MIN_PROBABILITY
            log_prob = np.log(floored)
            advantage = advantages[t, env] if action == actions[t, env] else 0.0
            policy_loss -= advantage * log_prob
            entropy -= probability * log_prob
            probs_grad[action] = entropy_weight * (log_prob + probability / floored) - advantage / floored
            expected_grad += probability * probs_grad[action]
        for action in range(choices):  # Back through the softmax.
            logits_grad[t, env, action] = probs[t, env, action] * (probs_grad[action] - expected_grad) / envs
        error = float(errors[t, env])
        clipped = math.copysign(1, error) if abs(error) > 1 else error
        value_loss += clipped * (error - clipped / 2)
        values_grad[t, env] = value_weight * clipped / envs
    loss = (policy_loss - entropy_weight * entropy + value_weight * value_loss) / envs
    means = np.array([policy_loss, entropy, value_loss]) / max(1, count)
    return loss, logits_grad, values_grad, means
