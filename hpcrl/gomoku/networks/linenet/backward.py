"""The kernels of the line network's gradient. A position goes forward and back while it is in the cache."""

from typing import NamedTuple

import numpy as np

from hpcrl.gomoku.networks.linenet.definition import STRENGTH_UNIT
from hpcrl.gomoku.networks.linenet.forward import (
    Grid,
    Layers,
    Workspace,
    clear_cells,
    either_side,
    evaluate_one,
    send_messages,
)
from hpcrl.gomoku.networks.planes import Planes
from hpcrl.nn.arrays import Floats
from hpcrl.nn.matmul import NO, ROWS, YES, multiply
from hpcrl.nn.simd import LANES, if_positive, load, repeat, store, total, zeros
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, never_inline


class Transposed(NamedTuple):
    send: Floats
    receive: Floats
    mix: Floats


class Targets(NamedTuple):
    """What B positions should give, and the weights of the two losses."""

    policies: Floats  # [B, A]
    illegal: Floats  # [B, A]
    results: Floats  # [B]
    policy_weight: float
    value_weight: float


class Gradients(NamedTuple):
    """The loss's gradients for the workspace's arrays."""

    logits: Floats  # [A]
    pooled: Floats
    hidden: Floats
    incoming: Floats  # [cells, LANES]
    trunk: Floats  # [rows, channels]
    inner: Floats
    projected: Floats  # [rows, units]
    aggregated: Floats


@inlined_kernel
def _add(array: Floats, at: int, lanes: Floats) -> None:
    store(array, at, load(array, at) + lanes)


@in_place_kernel
def _through_relu(grads: Floats, activity: Floats, bias_gradient: Floats) -> None:
    never_inline()
    rows, width = grads.shape
    for lane in range(0, width, LANES):
        summed = zeros()
        for row in range(rows):
            grad = if_positive(load(activity, row * width + lane), load(grads, row * width + lane))
            store(grads, row * width + lane, grad)
            summed += grad
        _add(bias_gradient, lane, summed)


@in_place_kernel
def _through_lines(
    layers: Layers, gradients: Layers, block: int, grid: Grid, space: Workspace, grads: Gradients, rows: int
) -> None:
    never_inline()
    cells, messages, units = space.cells[:rows], space.messages, grads.aggregated.shape[1]
    incoming_grads = grads.incoming
    distance_weights = layers.distance_weights[block]
    destination_embedding = layers.destination_embedding[block]
    distance_grad, source_grad = gradients.distance_weights[block], gradients.source_embedding[block]
    destination_grad = gradients.destination_embedding[block]
    for lane in range(0, units, LANES):
        first, second = load(distance_weights, lane), load(distance_weights, units + lane)
        third, fourth = load(distance_weights, 2 * units + lane), load(distance_weights, 3 * units + lane)
        first_grad = second_grad = third_grad = fourth_grad = zeros()
        for direction in range(4):
            patterns, stride = space.patterns[direction], grid.strides[direction] * LANES
            send_messages(
                messages, cells, patterns, space.projected[block], layers.source_embedding[block], lane
            )
            for point in range(len(cells)):
                at, entry = cells[point] * LANES, int64(patterns[point]) * units + lane
                incoming = load(destination_embedding, entry) + first * either_side(messages, at, stride)
                incoming += second * either_side(messages, at, 2 * stride)
                incoming += third * either_side(messages, at, 3 * stride)
                incoming += fourth * either_side(messages, at, 4 * stride)
                grad = if_positive(incoming, load(grads.aggregated, point * units + lane))
                store(incoming_grads, at, grad)
                _add(destination_grad, entry, grad)
            for point in range(len(cells)):
                at, here = cells[point] * LANES, point * units + lane
                message, near = load(messages, at), either_side(incoming_grads, at, stride)
                grad, first_grad = first * near, first_grad + message * near
                near = either_side(incoming_grads, at, 2 * stride)
                grad, second_grad = grad + second * near, second_grad + message * near
                near = either_side(incoming_grads, at, 3 * stride)
                grad, third_grad = grad + third * near, third_grad + message * near
                near = either_side(incoming_grads, at, 4 * stride)
                grad, fourth_grad = if_positive(message, grad + fourth * near), fourth_grad + message * near
                _add(source_grad, int64(patterns[point]) * units + lane, grad)
                store(grads.projected, here, grad + load(grads.projected, here) if direction else grad)
        _add(distance_grad, lane, first_grad)
        _add(distance_grad, units + lane, second_grad)
        _add(distance_grad, 2 * units + lane, third_grad)
        _add(distance_grad, 3 * units + lane, fourth_grad)


@in_place_kernel
def _through_softmax(logits: Floats, policy: Floats, illegal: Floats, weight: float, grads: Floats) -> None:
    """Fill `grads` [A] with the gradient of `weight` times the cross-entropy."""
    never_inline()
    top, mass, wanted = np.float32(-np.inf), np.float32(0), np.float32(0)
    for point in range(len(logits)):
        top = top if illegal[point] else max(top, logits[point])
    for point in range(len(logits)):
        grads[point] = 0 if illegal[point] else np.exp(logits[point] - top)
        mass, wanted = mass + grads[point], wanted + policy[point]
    for point in range(len(logits)):
        grads[point] = np.float32(weight) * (grads[point] * (wanted / mass) - policy[point])


@in_place_kernel
def _through_value_head(
    layers: Layers, gradients: Layers, space: Workspace, grads: Gradients, grad: float, leak: float
) -> None:
    """Go from the gradient for the value, before its tanh, to that for the pooled channels."""
    never_inline()
    hidden, units = space.hidden, len(space.hidden)
    gradients.value_bias[0] += grad
    for unit in range(units):
        gradients.value[unit] += grad * hidden[unit]
        grads.hidden[unit] = grad * layers.value[unit] * (1 if hidden[unit] > 0 else leak)
        gradients.value_hidden_bias[unit] += grads.hidden[unit]
    for feature in range(len(space.pooled)):
        summed = zeros()
        for lane in range(0, units, LANES):
            at, unit_grads = feature * units + lane, load(grads.hidden, lane)
            _add(gradients.value_hidden, at, repeat(space.pooled, feature) * unit_grads)
            summed += load(layers.value_hidden, at) * unit_grads
        grads.pooled[feature] = total(summed)


@in_place_kernel
def _through_heads(
    layers: Layers, gradients: Layers, space: Workspace, grads: Gradients, rows: int, strengths: Planes
) -> None:
    """Go from the gradients for the logits and the pooled channels to that for the trunk."""
    never_inline()
    trunk, channels = space.trunk[-1], len(layers.policy)
    for channel in range(channels):
        grads.pooled[channel] /= np.float32(max(1, rows))
    for lane in range(0, channels, LANES):
        highest, unclaimed = load(space.pooled, channels + lane), load(grads.pooled, channels + lane)
        policy_grad = zeros()
        for row in range(rows):
            activity, logit_grad = load(trunk, row * channels + lane), repeat(grads.logits, space.points[row])
            left = if_positive(highest - activity, unclaimed)  # The first point at the maximum takes it all.
            grad = logit_grad * load(layers.policy, lane) + load(grads.pooled, lane) + (unclaimed - left)
            store(grads.trunk, row * channels + lane, grad)
            unclaimed, policy_grad = left, policy_grad + logit_grad * activity
        _add(gradients.policy, lane, policy_grad)
    for at in range(rows * channels, min(grads.trunk.size, (rows + ROWS) * channels), LANES):
        store(grads.trunk, at, zeros())  # Or the rest of the last group of rows would add up for ever.
    for row in range(rows):
        grads.logits[space.points[row]] = 0
    level_grad = slope_grad = np.float32(0)
    for point in range(len(strengths)):
        level_grad += grads.logits[point]
        slope_grad += grads.logits[point] * np.float32(strengths[point])
    gradients.other_points[0] += level_grad
    gradients.other_points[1] += slope_grad / STRENGTH_UNIT


@in_place_kernel
def _through_trunk(
    layers: Layers,
    back: Transposed,
    gradients: Layers,
    grid: Grid,
    space: Workspace,
    grads: Gradients,
    rows: int,
) -> None:
    never_inline()
    zero_row, no_bias = space.zero_row, space.zero_row[0]
    trunk, inner = grads.trunk[:rows], grads.inner[:rows]
    projected, aggregated = grads.projected[:rows], grads.aggregated[:rows]
    for block in range(len(layers.mix) - 1, -1, -1):
        send_grad, receive_grad, mix_grad = (
            gradients.send[block],
            gradients.receive[block],
            gradients.mix[block],
        )
        _through_relu(trunk, space.trunk[block + 1], gradients.mix_bias[block])
        multiply(mix_grad, mix_grad, no_bias, space.inner[block], YES, trunk, NO)
        multiply(inner, zero_row, no_bias, trunk, NO, back.mix[block], NO)
        _through_relu(inner, space.inner[block], gradients.receive_bias[block])
        multiply(receive_grad, receive_grad, no_bias, space.aggregated[block], YES, inner, NO)
        multiply(aggregated, zero_row, no_bias, inner, NO, back.receive[block], NO)
        _through_lines(layers, gradients, block, grid, space, grads, rows)
        multiply(send_grad, send_grad, no_bias, space.trunk[block], YES, projected, NO)
        for at in range(0, trunk.size, LANES):
            _add(trunk, at, load(inner, at))
        multiply(trunk, grads.trunk, no_bias, projected, NO, back.send[block], NO)
    _through_relu(trunk, space.trunk[0], gradients.stem_bias)
    multiply(gradients.stem, gradients.stem, no_bias, space.planes, NO, trunk, NO)
    clear_cells(space.messages, space.cells[:rows])
    clear_cells(grads.incoming, space.cells[:rows])


@in_place_kernel
def add_gradients(
    layers: Layers,
    back: Transposed,
    gradients: Layers,
    grid: Grid,
    space: Workspace,
    grads: Gradients,
    planes: Planes,
    targets: Targets,
    logits: Floats,
    values: Floats,
) -> None:
    """Fill `logits` [B, A] and `values` [B], and add the gradient of AlphaZero's loss."""
    for number in range(len(planes)):
        rows, value = evaluate_one(layers, grid, space, planes[number], logits[number])
        values[number] = value
        policy, illegal = targets.policies[number], targets.illegal[number]
        _through_softmax(logits[number], policy, illegal, targets.policy_weight, grads.logits)
        grad = 2 * targets.value_weight * (value - targets.results[number]) * (1 - value * value)
        _through_value_head(layers, gradients, space, grads, grad, grid.leak)
        _through_heads(layers, gradients, space, grads, rows, planes[number, -1])
        _through_trunk(layers, back, gradients, grid, space, grads, rows)
