"""The policy's distribution over any action space, as kernels. `learning.loss` has it in plain torch.

Its components are independent: a softmax for each choice, a sigmoid for each switch, and for each number a
Gaussian whose deviation does not depend on the observation. `envs.actions.ActionLayout` lists them.

outputs: [N, outputs]. log_std: [N or 1, numbers]. masks: [N, entries], or empty to allow everything.
actions: [N, components], each the number of a choice, a switch's 0 or 1, or the number as it was drawn.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.actions import KIND, NUMBER, OUTPUT, PLACE, SIZE, SWITCH
from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import inlined_kernel, kernel

Components = NDArray[np.int64]

NO_MASKS = np.zeros((0, 0), np.bool_)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@kernel
def sample(
    components: Components,
    outputs: Floats,
    log_std: Floats,
    masks: Masks,
    uniforms: NDArray[np.float64],
    normals: NDArray[np.float64],
    epsilon: float,
    greedy: bool,
) -> tuple[Floats, Floats, Floats]:
    """Draw actions, and return them, their log probabilities [N], and the rows that `Spaces.decode` takes.

    uniforms: [N, discrete components], from [0, 1). normals: [N, numbers].
    A discrete component is its likeliest value if `greedy`, and is mixed with `epsilon` of a uniform one.
    """
    actions, rows = np.zeros((len(outputs), len(components)), np.float32), np.zeros_like(outputs)
    log_probs, chances = np.zeros(len(outputs), np.float32), np.empty((2, max(2, outputs.shape[1])))
    for row in range(len(outputs)):
        total, drawn = 0.0, 0
        for number in range(len(components)):
            first, place = components[number, OUTPUT], components[number, PLACE]
            if components[number, KIND] == NUMBER:
                log_deviation, noise = log_std[min(row, len(log_std) - 1), place], normals[row, place]
                actions[row, number] = rows[row, first] = outputs[row, first] + np.exp(log_deviation) * noise
                total -= 0.5 * noise * noise + log_deviation + LOG_SQRT_2PI
                continue
            count, allowed, likeliest = _softmax(components, number, outputs, row, masks, row, chances)
            remaining, chosen, chance = uniforms[row, drawn], 0, 1.0
            for value in range(count):
                if chances[1, value] == -np.inf:
                    continue
                own = (1.0 if value == likeliest else 0.0) if greedy else chances[0, value]
                probability = (1 - epsilon) * own + epsilon / allowed
                if probability > 1e-30:  # So rounding cannot end on a value that is never taken.
                    chosen, chance = value, probability
                    remaining -= probability
                    if remaining < 0:
                        break
            actions[row, number], total, drawn = chosen, total + np.log(chance), drawn + 1
            if components[number, KIND] == SWITCH:
                rows[row, first] = chosen
            else:
                rows[row, first + chosen] = 1
        log_probs[row] = total
    return actions, log_probs, rows


@kernel
def measure(
    components: Components,
    outputs: Floats,
    log_std: Floats,
    masks: Masks,
    actions: Floats,
    chosen: NDArray[np.int64],
) -> tuple[Floats, Floats]:
    """Return the log probabilities and the entropies [2, N], and their gradients [2, N, outputs + numbers].

    Row n of the outputs belongs to row `chosen[n]` of the masks and the actions. The gradients are by the
    outputs, and then by the `log_std`.
    """
    width = outputs.shape[1]
    results = np.zeros((2, len(chosen)), np.float32)
    grads = np.zeros((2, len(chosen), width + log_std.shape[1]), np.float32)
    chances, inverses = np.empty((2, max(2, width))), np.exp(-log_std[0])
    for row in range(len(chosen)):
        log_prob = entropy = 0.0
        for number in range(len(components)):
            first, place = components[number, OUTPUT], components[number, PLACE]
            action = actions[chosen[row], number]
            if components[number, KIND] == NUMBER:
                distance = (action - outputs[row, first]) * inverses[place]
                log_prob -= 0.5 * distance * distance + log_std[0, place] + LOG_SQRT_2PI
                entropy += 0.5 + log_std[0, place] + LOG_SQRT_2PI
                grads[0, row, first] = distance * inverses[place]
                grads[0, row, width + place], grads[1, row, width + place] = distance * distance - 1, 1
                continue
            count, _, _ = _softmax(components, number, outputs, row, masks, chosen[row], chances)
            own_entropy = 0.0
            for value in range(count):
                if chances[0, value] > 0:
                    own_entropy -= chances[0, value] * chances[1, value]
            log_prob, entropy = log_prob + chances[1, int(action)], entropy + own_entropy
            skipped = 1 if components[number, KIND] == SWITCH else 0  # A switch's "off" has no output.
            for value in range(skipped, count):
                grads[0, row, first + value - skipped] = (value == action) - chances[0, value]
                if chances[0, value] > 0:
                    grad = -chances[0, value] * (chances[1, value] + own_entropy)
                    grads[1, row, first + value - skipped] = grad
        results[0, row], results[1, row] = log_prob, entropy
    return results, grads


@inlined_kernel
def _softmax(
    components: Components,
    number: int,
    outputs: Floats,
    row: int,
    masks: Masks,
    mask_row: int,
    chances: NDArray[np.float64],
) -> tuple[int, int, int]:
    """Write a discrete component's probabilities and their logarithms into `chances` [2, values].

    Returns how many values it has, how many of them are allowed, and the likeliest.
    """
    first, place = components[number, OUTPUT], components[number, PLACE]
    is_switch = components[number, KIND] == SWITCH
    count, allowed, likeliest = 2 if is_switch else components[number, SIZE], 0, 0
    for value in range(count):
        if len(masks) and not masks[mask_row, place + value]:
            chances[1, value] = -np.inf
            continue
        chances[1, value] = outputs[row, first] * value if is_switch else outputs[row, first + value]
        if not allowed or chances[1, value] > chances[1, likeliest]:
            likeliest = value
        allowed += 1
    highest, total = chances[1, likeliest], 0.0
    for value in range(count):
        chances[0, value] = 1.0 if value == likeliest else np.exp(chances[1, value] - highest)
        total += chances[0, value]
    shift = highest + np.log(total)
    for value in range(count):
        chances[0, value] /= total
        chances[1, value] -= shift
    return count, allowed, likeliest
