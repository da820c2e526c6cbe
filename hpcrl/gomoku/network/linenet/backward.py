"""The kernels of the line network's gradient.

Each position is evaluated again, which costs about as much as fetching a batch's activations from memory.
"""

from typing import NamedTuple

from hpcrl.gomoku.network.linenet.forward import (
    Grid,
    Layers,
    Workspace,
    either_side,
    run_trunk,
    send_messages,
)
from hpcrl.gomoku.network.linenet.simd import (
    LANES,
    if_positive,
    load,
    multiply,
    repeat,
    store,
    zeros,
)
from hpcrl.gomoku.network.planes import Floats
from hpcrl.runtime.kernels import inlined_kernel, int64, kernel, never_inline


class Transposed(NamedTuple):
    send: Floats
    receive: Floats
    mix: Floats


class Gradients(NamedTuple):
    """The loss's gradients for the workspace's arrays. Padding stays zero."""

    incoming: Floats  # [cells, LANES]
    trunk: Floats  # [rows, channels]
    inner: Floats
    projected: Floats  # [rows, units]
    aggregated: Floats


@inlined_kernel
def _add(array: Floats, at: int, lanes: Floats) -> None:
    store(array, at, load(array, at) + lanes)


@kernel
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


@kernel
def _through_lines(
    layers: Layers, gradients: Layers, block: int, grid: Grid, space: Workspace, grads: Gradients
) -> None:
    never_inline()
    cells, messages, units = grid.cells, space.messages, grads.aggregated.shape[1]
    incoming_grads = grads.incoming
    distance_weights, target_embedding = layers.distance_weights[block], layers.target_embedding[block]
    distance_grad, target_grad = gradients.distance_weights[block], gradients.target_embedding[block]
    source_grad = gradients.source_embedding[block]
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
                incoming = load(target_embedding, entry) + first * either_side(messages, at, stride)
                incoming += second * either_side(messages, at, 2 * stride)
                incoming += third * either_side(messages, at, 3 * stride)
                incoming += fourth * either_side(messages, at, 4 * stride)
                grad = if_positive(incoming, load(grads.aggregated, point * units + lane))
                store(incoming_grads, at, grad)
                _add(target_grad, entry, grad)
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


@kernel
def _through_heads(
    layers: Layers,
    gradients: Layers,
    trunk: Floats,
    grads: Floats,
    logits_grad: Floats,
    pooled: Floats,
    pooled_grad: Floats,
) -> None:
    never_inline()
    channels = len(layers.policy)
    for lane in range(0, channels, LANES):
        highest, unclaimed = load(pooled, channels + lane), load(pooled_grad, channels + lane)
        policy_grad = zeros()
        for point in range(len(logits_grad)):
            activity, logit_grad = load(trunk, point * channels + lane), repeat(logits_grad, point)
            left = if_positive(highest - activity, unclaimed)  # The first point at the maximum takes it all.
            grad = logit_grad * load(layers.policy, lane) + load(pooled_grad, lane) + (unclaimed - left)
            store(grads, point * channels + lane, grad)
            unclaimed, policy_grad = left, policy_grad + logit_grad * activity
        _add(gradients.policy, lane, policy_grad)


@kernel
def add_gradients(
    layers: Layers,
    back: Transposed,
    gradients: Layers,
    grid: Grid,
    space: Workspace,
    grads: Gradients,
    planes: Floats,
    pooled: Floats,
    logits_grad: Floats,
    pooled_grad: Floats,
) -> None:
    """Given the loss's gradients for the results of `evaluate`, add those for the weights."""
    zero_row, no_bias = space.zero_row, space.zero_row[0]
    for row in range(len(planes)):
        run_trunk(layers, grid, space, planes[row])
        _through_heads(
            layers, gradients, space.trunk[-1], grads.trunk, logits_grad[row], pooled[row], pooled_grad[row]
        )
        for block in range(len(layers.mix) - 1, -1, -1):
            send_grad, receive_grad = gradients.send[block], gradients.receive[block]
            mix_grad = gradients.mix[block]
            _through_relu(grads.trunk, space.trunk[block + 1], gradients.mix_bias[block])
            multiply(mix_grad, mix_grad, no_bias, space.inner[block], True, grads.trunk, False)
            multiply(grads.inner, zero_row, no_bias, grads.trunk, False, back.mix[block], False)
            _through_relu(grads.inner, space.inner[block], gradients.receive_bias[block])
            multiply(receive_grad, receive_grad, no_bias, space.aggregated[block], True, grads.inner, False)
            multiply(grads.aggregated, zero_row, no_bias, grads.inner, False, back.receive[block], False)
            _through_lines(layers, gradients, block, grid, space, grads)
            multiply(send_grad, send_grad, no_bias, space.trunk[block], True, grads.projected, False)
            for at in range(0, grads.trunk.size, LANES):
                _add(grads.trunk, at, load(grads.inner, at))
            multiply(grads.trunk, grads.trunk, no_bias, grads.projected, False, back.send[block], False)
        _through_relu(grads.trunk, space.trunk[0], gradients.stem_bias)
        multiply(gradients.stem, gradients.stem, no_bias, space.planes, False, grads.trunk, False)
