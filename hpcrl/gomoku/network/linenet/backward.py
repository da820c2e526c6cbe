"""The kernels of the line network's gradient.

Each position is evaluated again, which costs about as much as fetching a batch's activations from memory.
"""

from typing import NamedTuple

from hpcrl.gomoku.network.linenet.forward import Grid, Layers, Workspace, either_side, run_trunk, speak
from hpcrl.gomoku.network.linenet.lanes import (
    LANES,
    bare_kernel,
    if_positive,
    load,
    multiply,
    repeat,
    store,
    zeros,
)
from hpcrl.gomoku.network.planes import Floats
from hpcrl.runtime.kernels import inlined_kernel, int64, never_inline


class Transposed(NamedTuple):
    send: Floats
    receive: Floats
    mix: Floats


class Errors(NamedTuple):
    """The loss's gradients for the workspace's arrays. Padding stays zero."""

    sounds: Floats  # [cells, LANES]
    trunk: Floats  # [rows, channels]
    inner: Floats
    spoken: Floats  # [rows, units]
    heard: Floats


@inlined_kernel
def _add(array: Floats, at: int, lanes: Floats) -> None:
    store(array, at, load(array, at) + lanes)


@bare_kernel
def _through_relu(errors: Floats, activity: Floats, bias_gradient: Floats) -> None:
    never_inline()
    rows, width = errors.shape
    for lane in range(0, width, LANES):
        summed = zeros()
        for row in range(rows):
            error = if_positive(load(activity, row * width + lane), load(errors, row * width + lane))
            store(errors, row * width + lane, error)
            summed += error
        _add(bias_gradient, lane, summed)


@bare_kernel
def _through_lines(
    layers: Layers, gradients: Layers, block: int, grid: Grid, space: Workspace, errors: Errors
) -> None:
    never_inline()
    cells, messages, sounds, units = grid.cells, space.messages, errors.sounds, errors.heard.shape[1]
    loudness, listening = layers.loudness[block], layers.listening[block]
    of_loudness, of_listening, of_sent = (
        gradients.loudness[block],
        gradients.listening[block],
        gradients.sent[block],
    )
    for lane in range(0, units, LANES):
        first, second = load(loudness, lane), load(loudness, units + lane)
        third, fourth = load(loudness, 2 * units + lane), load(loudness, 3 * units + lane)
        of_first = of_second = of_third = of_fourth = zeros()
        for direction in range(4):
            patterns, stride = space.patterns[direction], grid.strides[direction] * LANES
            speak(messages, cells, patterns, space.spoken[block], layers.sent[block], lane)
            for point in range(len(cells)):
                at, entry = cells[point] * LANES, int64(patterns[point]) * units + lane
                sound = load(listening, entry) + first * either_side(messages, at, stride)
                sound += second * either_side(messages, at, 2 * stride)
                sound += third * either_side(messages, at, 3 * stride)
                sound += fourth * either_side(messages, at, 4 * stride)
                error = if_positive(sound, load(errors.heard, point * units + lane))
                store(sounds, at, error)
                _add(of_listening, entry, error)
            for point in range(len(cells)):
                at, here = cells[point] * LANES, point * units + lane
                message, near = load(messages, at), either_side(sounds, at, stride)
                error, of_first = first * near, of_first + message * near
                near = either_side(sounds, at, 2 * stride)
                error, of_second = error + second * near, of_second + message * near
                near = either_side(sounds, at, 3 * stride)
                error, of_third = error + third * near, of_third + message * near
                near = either_side(sounds, at, 4 * stride)
                error, of_fourth = if_positive(message, error + fourth * near), of_fourth + message * near
                _add(of_sent, int64(patterns[point]) * units + lane, error)
                store(errors.spoken, here, error + load(errors.spoken, here) if direction else error)
        _add(of_loudness, lane, of_first)
        _add(of_loudness, units + lane, of_second)
        _add(of_loudness, 2 * units + lane, of_third)
        _add(of_loudness, 3 * units + lane, of_fourth)


@bare_kernel
def _through_heads(
    layers: Layers,
    gradients: Layers,
    trunk: Floats,
    errors: Floats,
    of_logits: Floats,
    pooled: Floats,
    of_pooled: Floats,
) -> None:
    never_inline()
    channels = len(layers.policy)
    for lane in range(0, channels, LANES):
        highest, unclaimed, of_policy = (
            load(pooled, channels + lane),
            load(of_pooled, channels + lane),
            zeros(),
        )
        for point in range(len(of_logits)):
            activity, of_logit = load(trunk, point * channels + lane), repeat(of_logits, point)
            left = if_positive(highest - activity, unclaimed)  # The first point at the maximum takes it all.
            error = of_logit * load(layers.policy, lane) + load(of_pooled, lane) + (unclaimed - left)
            store(errors, point * channels + lane, error)
            unclaimed, of_policy = left, of_policy + of_logit * activity
        _add(gradients.policy, lane, of_policy)


@bare_kernel
def add_gradients(
    layers: Layers,
    back: Transposed,
    gradients: Layers,
    grid: Grid,
    space: Workspace,
    errors: Errors,
    planes: Floats,
    pooled: Floats,
    of_logits: Floats,
    of_pooled: Floats,
) -> None:
    """Given the loss's gradients for the results of `evaluate`, add those for the weights."""
    nothing, no_bias = space.nothing, space.nothing[0]
    for row in range(len(planes)):
        run_trunk(layers, grid, space, planes[row])
        _through_heads(
            layers, gradients, space.trunk[-1], errors.trunk, of_logits[row], pooled[row], of_pooled[row]
        )
        for block in range(len(layers.mix) - 1, -1, -1):
            of_send, of_receive, of_mix = (
                gradients.send[block],
                gradients.receive[block],
                gradients.mix[block],
            )
            _through_relu(errors.trunk, space.trunk[block + 1], gradients.mix_bias[block])
            multiply(of_mix, of_mix, no_bias, space.inner[block], True, errors.trunk, False)
            multiply(errors.inner, nothing, no_bias, errors.trunk, False, back.mix[block], False)
            _through_relu(errors.inner, space.inner[block], gradients.receive_bias[block])
            multiply(of_receive, of_receive, no_bias, space.heard[block], True, errors.inner, False)
            multiply(errors.heard, nothing, no_bias, errors.inner, False, back.receive[block], False)
            _through_lines(layers, gradients, block, grid, space, errors)
            multiply(of_send, of_send, no_bias, space.trunk[block], True, errors.spoken, False)
            for at in range(0, errors.trunk.size, LANES):
                _add(errors.trunk, at, load(errors.inner, at))
            multiply(errors.trunk, errors.trunk, no_bias, errors.spoken, False, back.send[block], False)
        _through_relu(errors.trunk, space.trunk[0], gradients.stem_bias)
        multiply(gradients.stem, gradients.stem, no_bias, space.planes, False, errors.trunk, False)
