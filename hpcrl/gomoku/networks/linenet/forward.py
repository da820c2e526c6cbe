"""The kernels that evaluate the line network, one position at a time so that it stays in the cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.networks.linenet import int8
from hpcrl.gomoku.networks.linenet.definition import STRENGTH_UNIT
from hpcrl.gomoku.networks.planes import PATTERNS, Planes, Points
from hpcrl.nn.arrays import Floats
from hpcrl.nn.matmul import NO, YES, multiply
from hpcrl.nn.simd import LANES, larger, load, repeat, store, total, zeros
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, never_inline


class Layers(NamedTuple):
    """Weights or their gradients, padded with zeros. A matrix has a row for each input."""

    stem: Floats
    stem_bias: Floats
    send: Floats
    source_embedding: Floats
    distance_weights: Floats
    destination_embedding: Floats
    receive: Floats
    receive_bias: Floats
    mix: Floats
    mix_bias: Floats
    policy: Floats
    policy_bias: Floats
    value_hidden: Floats
    value_hidden_bias: Floats
    value: Floats
    value_bias: Floats
    other_points: Floats


class Grid(NamedTuple):
    """The board as one row of cells, with margins that end its lines."""

    cells: Points  # [A]: each point's.
    strides: Points  # [4]: from a cell to the next along each line.
    stem_planes: int
    points: int  # The fewest to choose.
    leak: float
    in_bytes: bool  # The blocks' matrices are `int8.quantised`.


class Workspace(NamedTuple):
    """Rows are the chosen points. The last four arrays have a slot for each block if gradients are wanted."""

    zero_row: Floats  # [1, widest]: zeros.
    points: Points  # [A + 1]: each row's.
    cells: Points  # [A]: likewise.
    planes: Floats  # [planes, rows]
    patterns: NDArray[np.uint8]  # [4, A]
    pooled: Floats  # [2 * channels]: means and maxima.
    hidden: Floats  # [the value head's units]
    packed: Floats  # For `int8.multiply`.
    scratch: Floats
    messages: Floats  # [cells, LANES]: zeros between positions.
    trunk: Floats  # [slots, rows, channels]
    inner: Floats
    projected: Floats  # [slots, rows, units]
    aggregated: Floats


@in_place_kernel
def _strongest_points(strengths: Planes, wanted: int, points: Points) -> int:
    """List the `wanted` strongest points and all that tie with the last. Returns their number."""
    never_inline()
    least = np.uint8(0)
    for bit in range(7, -1, -1):
        trial, count = np.uint8(least | 1 << bit), np.uint16(0)
        for point in range(len(strengths)):
            count = np.uint16(count + (strengths[point] >= trial))
        least = trial if count >= wanted else least
    rows = 0
    for point in range(len(strengths)):
        points[np.uint64(rows)] = point
        rows += strengths[point] >= max(least, 1)
    return rows


@in_place_kernel
def _gather(grid: Grid, space: Workspace, planes: Planes) -> int:
    """Choose the points to work on, and copy their inputs to the workspace. Returns their number."""
    never_inline()
    points = space.points
    rows = _strongest_points(planes[-1], grid.points, points)
    for direction in range(4):
        for row in range(rows):
            pattern = planes[grid.stem_planes + direction, np.uint64(points[row])]
            space.patterns[direction, row] = min(pattern, PATTERNS - 1)
    for row in range(rows):
        point = np.uint64(points[row])
        space.cells[row] = grid.cells[point]
        for plane in range(grid.stem_planes):
            space.planes[plane, row] = planes[plane, point]
    return rows


@inlined_kernel
def clear_cells(messages: Floats, cells: Points) -> None:
    for row in range(len(cells)):
        store(messages, cells[row] * LANES, zeros())


@inlined_kernel
def send_messages(
    messages: Floats,
    cells: Points,
    patterns: NDArray[np.uint8],
    projected: Floats,
    source_embedding: Floats,
    lane: int,
) -> None:
    units = source_embedding.shape[1]
    for point in range(len(cells)):
        message = load(projected, point * units + lane) + load(
            source_embedding, int64(patterns[point]) * units + lane
        )
        store(messages, cells[point] * LANES, larger(zeros(), message))


@inlined_kernel
def either_side(messages: Floats, at: int, distance: int) -> Floats:
    return load(messages, at - distance) + load(messages, at + distance)


@in_place_kernel
def _aggregate(
    distance_weights: Floats,
    source_embedding: Floats,
    destination_embedding: Floats,
    strides: Points,
    cells: Points,
    all_patterns: NDArray[np.uint8],
    messages: Floats,
    projected: Floats,
    aggregated: Floats,
) -> None:
    never_inline()
    units = aggregated.shape[1]
    for lane in range(0, units, LANES):
        first, second = load(distance_weights, lane), load(distance_weights, units + lane)
        third, fourth = load(distance_weights, 2 * units + lane), load(distance_weights, 3 * units + lane)
        for direction in range(4):
            patterns, stride = all_patterns[direction], strides[direction] * LANES
            send_messages(messages, cells, patterns, projected, source_embedding, lane)
            for point in range(len(cells)):
                at, incoming = (
                    cells[point] * LANES,
                    load(destination_embedding, int64(patterns[point]) * units + lane),
                )
                incoming += first * either_side(messages, at, stride)
                incoming += second * either_side(messages, at, 2 * stride)
                incoming += third * either_side(messages, at, 3 * stride)
                incoming += fourth * either_side(messages, at, 4 * stride)
                incoming, at = larger(zeros(), incoming), point * units + lane
                store(aggregated, at, incoming + load(aggregated, at) if direction else incoming)


@inlined_kernel
def _layer(
    out: Floats,
    start: Floats,
    bias: Floats,
    left: Floats,
    right: Floats,
    rectify: bool,
    in_bytes: bool,
    packed: Floats,
    scratch: Floats,
) -> None:
    if in_bytes:
        int8.multiply(out, start, bias, left, right, rectify, packed, scratch)
    else:
        multiply(out, start, bias, left, NO, right, rectify)


@in_place_kernel
def _run_trunk(layers: Layers, grid: Grid, space: Workspace, rows: int) -> None:
    """Leave the trunk in the workspace's last slot."""
    never_inline()
    zero_row, keeps, cells = space.zero_row, int64(len(space.trunk) > 1), space.cells[:rows]
    multiply(space.trunk[0][:rows], zero_row, layers.stem_bias, space.planes, YES, layers.stem, YES)
    no_bias, in_bytes, packed, scratch = zero_row[0], grid.in_bytes, space.packed, space.scratch
    for block in range(len(layers.mix)):
        slot = block * keeps
        trunk, inner, after = space.trunk[slot], space.inner[slot][:rows], space.trunk[slot + keeps][:rows]
        projected, aggregated = space.projected[slot][:rows], space.aggregated[slot]
        _layer(projected, zero_row, no_bias, trunk, layers.send[block], NO, in_bytes, packed, scratch)
        _aggregate(
            layers.distance_weights[block],
            layers.source_embedding[block],
            layers.destination_embedding[block],
            grid.strides,
            cells,
            space.patterns,
            space.messages,
            projected,
            aggregated,
        )
        bias, matrix = layers.receive_bias[block], layers.receive[block]
        _layer(inner, trunk, bias, aggregated, matrix, YES, in_bytes, packed, scratch)
        _layer(after, trunk, layers.mix_bias[block], inner, layers.mix[block], YES, in_bytes, packed, scratch)
    clear_cells(space.messages, cells)


@in_place_kernel
def _policy_head(layers: Layers, space: Workspace, rows: int, strengths: Planes, logits: Floats) -> None:
    never_inline()
    trunk, channels, bias = space.trunk[-1], len(layers.policy), layers.policy_bias[0]
    level, slope = bias + layers.other_points[0], layers.other_points[1] / np.float32(STRENGTH_UNIT)
    for point in range(len(logits)):
        logits[point] = level + slope * np.float32(strengths[point])
    for row in range(rows):
        products = zeros()
        for lane in range(0, channels, LANES):
            products += load(trunk, row * channels + lane) * load(layers.policy, lane)
        logits[np.uint64(space.points[row])] = total(products) + bias


@in_place_kernel
def _value_head(layers: Layers, space: Workspace, rows: int, leak: float) -> float:
    never_inline()
    trunk, channels, pooled, hidden = space.trunk[-1], len(layers.policy), space.pooled, space.hidden
    for lane in range(0, channels, LANES):
        summed = highest = zeros()
        for row in range(rows):
            activity = load(trunk, row * channels + lane)
            summed, highest = summed + activity, larger(highest, activity)
        store(pooled, lane, summed)
        store(pooled, channels + lane, highest)
    for channel in range(channels):
        pooled[channel] /= np.float32(max(1, rows))
    space.scratch[0], products = leak, zeros()
    for lane in range(0, len(hidden), LANES):
        of_means, of_maxima = load(layers.value_hidden_bias, lane), zeros()
        for channel in range(channels):
            at = channel * len(hidden) + lane
            of_means += repeat(pooled, channel) * load(layers.value_hidden, at)
            at += channels * len(hidden)
            of_maxima += repeat(pooled, channels + channel) * load(layers.value_hidden, at)
        units = of_means + of_maxima
        units = larger(units * repeat(space.scratch, 0), units)
        store(hidden, lane, units)
        products += units * load(layers.value, lane)
    return np.tanh(layers.value_bias[0] + total(products))


@in_place_kernel
def evaluate_one(
    layers: Layers, grid: Grid, space: Workspace, planes: Planes, logits: Floats
) -> tuple[int, float]:
    """Fill `logits` [A] for `planes` [C, A]. Returns the number of chosen points, and the value."""
    never_inline()
    rows = _gather(grid, space, planes)
    _run_trunk(layers, grid, space, rows)
    _policy_head(layers, space, rows, planes[-1], logits)
    return rows, _value_head(layers, space, rows, grid.leak)


@in_place_kernel
def evaluate(
    layers: Layers, grid: Grid, space: Workspace, planes: Planes, logits: Floats, values: Floats
) -> None:
    """Fill `logits` [B, A] and `values` [B]."""
    for number in range(len(planes)):
        _, values[number] = evaluate_one(layers, grid, space, planes[number], logits[number])
