"""The gradients of SAC's losses for dense networks, on the passes of `nn.dense.kernels`.

A critic's inputs are the policy's, then any privileged ones, and then the action. `noise` is [A, B].
"""

import math
from typing import Any

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.nn.dense.kernels import INPUTS, TARGET, add_weight_gradients, backward, forward, put_rows
from hpcrl.nn.simd import LANES, load, store
from hpcrl.robot.learning.sac import SQUASH_EPSILON
from hpcrl.robot.networks.policy import MAX_LOG_STD, MIN_LOG_STD
from hpcrl.runtime.kernels import inlined_kernel, int64, kernel, never_inline

# A network's parameters, their gradient, its layers, and the values and the grads of a batch. numba is slow
# to recognise a named tuple.
Chain = tuple[Any, ...]
PARAMETERS, GRADIENT, LAYERS, VALUES, GRADS = range(5)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@kernel
def soft_values(
    policy: Chain, critics: tuple[Chain, ...], targets: Floats, inputs: Floats, noise: Floats, alpha: float
) -> Floats:
    """Return the lower target critic's values [B] of the policy's actions, less alpha times their log."""
    first, second = critics[0][VALUES], critics[1][VALUES]
    put_rows(inputs, np.arange(len(inputs)), first, int64(0))
    log_probs = _draw_actions(policy, critics[0], noise)
    _evaluate(critics, targets)
    row, values = critics[0][LAYERS][-1, TARGET], np.empty(len(inputs), np.float32)
    for number in range(len(inputs)):
        at = _place(number, row)
        values[number] = np.minimum(first[at], second[at]) - alpha * log_probs[number]
    return values


@kernel
def add_critic_gradient(
    critics: tuple[Chain, ...], inputs: Floats, actions: Floats, targets: Floats
) -> float:
    """Add the gradient of half the critics' mean squared errors, and return that loss."""
    everyone, loss = np.arange(len(inputs)), 0.0
    put_rows(inputs, everyone, critics[0][VALUES], int64(0))
    put_rows(actions, everyone, critics[0][VALUES], inputs.shape[1])
    _evaluate(critics, critics[0][PARAMETERS])
    for parameters, gradient, layers, values, grads in critics:
        for number in range(len(inputs)):
            at = _place(number, layers[-1, TARGET])
            error = values[at] - targets[number]
            grads[at] = error / len(inputs)
            loss += error * error
        backward(parameters, layers, values, grads, int64(0))
        add_weight_gradients(layers, values, grads, gradient)
    return 0.5 * loss / len(inputs)


@kernel
def add_policy_gradient(
    policy: Chain, critics: tuple[Chain, ...], noise: Floats, alpha: float
) -> tuple[float, float]:
    """Add the gradient of the policy's loss at the inputs that the critics were last given.

    Returns that loss, and the entropy.
    """
    actions, count = noise.shape
    log_probs = _draw_actions(policy, critics[0], noise)
    _evaluate(critics, critics[0][PARAMETERS])
    first, second = critics[0], critics[1]
    total_value = total_log_prob = 0.0
    for number in range(count):
        at = _place(number, first[LAYERS][-1, TARGET])
        is_first_lower = first[VALUES][at] <= second[VALUES][at]
        first[GRADS][at], second[GRADS][at] = is_first_lower, not is_first_lower
        total_value += first[VALUES][at] if is_first_lower else second[VALUES][at]
        total_log_prob += log_probs[number]
    for parameters, _, layers, values, grads in critics:
        backward(parameters, layers, values, grads, actions)

    parameters, gradient, layers, values, grads = policy
    action_row, mean_row = first[LAYERS][0, INPUTS] - actions, layers[-1, TARGET]
    for number in range(count):
        for component in range(actions):
            at = _place(number, action_row + component)
            action, value_grad = first[VALUES][at], first[GRADS][at] + second[GRADS][at]
            slope = np.float32(1) - action * action
            mean_grad = (2 * alpha * action / (slope + SQUASH_EPSILON) - value_grad) * slope
            grads[_place(number, mean_row + component)] = mean_grad / count
            at, log_std_grad = _place(number, mean_row + actions + component), 0.0
            if MIN_LOG_STD <= values[at] <= MAX_LOG_STD:
                log_std_grad = mean_grad * np.exp(values[at]) * noise[component, number] - alpha
            grads[at] = log_std_grad / count
    backward(parameters, layers, values, grads, int64(0))
    add_weight_gradients(layers, values, grads, gradient)
    return (alpha * total_log_prob - total_value) / count, -total_log_prob / count


@kernel
def move_towards(targets: Floats, parameters: Floats, share: float) -> None:
    for index in range(len(targets)):
        targets[index] += np.float32(share) * (parameters[index] - targets[index])


@kernel
def _draw_actions(policy: Chain, critic: Chain, noise: Floats) -> Floats:
    """Fill in a critic's last inputs with the policy's actions at its first. Return their log densities."""
    never_inline()
    parameters, _, layers, values, _ = policy
    actions, count = noise.shape
    _copy_rows(critic[VALUES], values, layers[0, INPUTS])
    forward(parameters, layers, values)
    action_row, mean_row = critic[LAYERS][0, INPUTS] - actions, layers[-1, TARGET]
    log_probs = np.empty(count, np.float32)
    for number in range(count):
        total = 0.0
        for component in range(actions):
            log_std = values[_place(number, mean_row + actions + component)]
            log_std = min(max(log_std, np.float32(MIN_LOG_STD)), np.float32(MAX_LOG_STD))
            drawn = noise[component, number]
            action = _tanh(values[_place(number, mean_row + component)] + np.exp(log_std) * drawn)
            critic[VALUES][_place(number, action_row + component)] = action
            slope = np.float32(1) - action * action + np.float32(SQUASH_EPSILON)
            total -= 0.5 * drawn * drawn + log_std + LOG_SQRT_2PI + np.log(slope)
        log_probs[number] = total
    return log_probs


@kernel
def _evaluate(critics: tuple[Chain, ...], parameters: Floats) -> None:
    """Work out both critics with these parameters, at the inputs that the first has."""
    never_inline()
    _copy_rows(critics[0][VALUES], critics[1][VALUES], critics[0][LAYERS][0, INPUTS])
    for critic in critics:
        forward(parameters, critic[LAYERS], critic[VALUES])


@inlined_kernel
def _copy_rows(source: Floats, target: Floats, rows: int) -> None:
    for block in range(len(source)):
        for row in range(rows):
            lanes = load(source, (block * source.shape[1] + row) * LANES)
            store(target, (block * target.shape[1] + row) * LANES, lanes)


@inlined_kernel
def _place(number: int, row: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the index of one sample's entry in a row."""
    return np.uint64(number) // np.uint64(LANES), np.uint64(row), np.uint64(number) % np.uint64(LANES)


@inlined_kernel
def _tanh(x: np.float32) -> np.float32:
    """The C library's takes several times as long as its exp."""
    small = np.float64(np.exp(np.float32(-2) * abs(x)))
    return np.float32(math.copysign((1 - small) / (1 + small), x))
