"""The kernels that evaluate the line network, one position at a time so that it stays in the cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.lines import SHAPES
from hpcrl.gomoku.network.linenet.definition import OTHER_STONE, OWN_STONE, REACH
from hpcrl.gomoku.network.linenet.simd import LANES, larger, load, multiply, store, total, zeros
from hpcrl.gomoku.network.planes import Floats, Points
from hpcrl.runtime.kernels import inlined_kernel, int64, kernel, never_inline


class Layers(NamedTuple):
    """Weights or their gradients, padded with zeros. A matrix has a row for each input."""

    stem: Floats
    stem_bias: Floats
    policy: Floats
    send: Floats
    source_embedding: Floats
    distance_weights: Floats
    target_embedding: Floats
    receive: Floats
    receive_bias: Floats
    mix: Floats
    mix_bias: Floats


class Grid(NamedTuple):
    """The board as one row of cells, with margins that end its lines."""

    cells: Points  # [A]: each point's.
    strides: Points  # [4]: from a cell to the next along each line.
    history: int
    shape_by_code: NDArray[np.uint8]


class Workspace(NamedTuple):
    """The last four have a slot for each block if gradients are wanted, and otherwise share one."""

    zero_row: Floats  # [1, widest]: zeros.
    planes: Floats  # [planes, rows]
    digits: NDArray[np.uint16]  # [2, cells]
    codes: NDArray[np.uint16]  # [2, cells]
    patterns: NDArray[np.uint8]  # [4, A]
    messages: Floats  # [cells, LANES]
    trunk: Floats  # [slots, rows, channels]
    inner: Floats
    projected: Floats  # [slots, rows, units]
    aggregated: Floats


@kernel
def _read_patterns(grid: Grid, space: Workspace) -> None:
    never_inline()
    cells, table, digits, codes = grid.cells, grid.shape_by_code, space.digits, space.codes
    own, other, on_board = space.planes[0], space.planes[grid.history], space.planes[2 * grid.history + 1]
    for point in range(len(cells)):
        mine, theirs = own[point] > 0, other[point] > 0
        empty = int64(on_board[point] > 0)
        digits[0, cells[point]] = 2 if mine else 0 if theirs else empty
        digits[1, cells[point]] = 2 if theirs else 0 if mine else empty
    for direction in range(4):
        stride = grid.strides[direction]
        for side in range(2):
            code = codes[side, cells[0] : cells[-1] + 1]
            code[:] = 0
            for step in range(REACH, -REACH - 1, -1):
                digit = digits[side, cells[0] + step * stride :]
                for cell in range(len(code) if step else 0):
                    code[cell] = 3 * code[cell] + digit[cell]
        for point in range(len(cells)):
            at = np.uint64(cells[point])
            ours, others = int64(table[codes[0, at]]), int64(table[codes[1, at]])
            pattern = OTHER_STONE + others if other[point] > 0 else ours * SHAPES + others
            space.patterns[direction, point] = OWN_STONE + ours if own[point] > 0 else pattern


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


@kernel
def _aggregate(
    layers: Layers, block: int, grid: Grid, space: Workspace, projected: Floats, aggregated: Floats
) -> None:
    never_inline()
    cells, messages, units = grid.cells, space.messages, aggregated.shape[1]
    distance_weights, target_embedding = layers.distance_weights[block], layers.target_embedding[block]
    for lane in range(0, units, LANES):
        first, second = load(distance_weights, lane), load(distance_weights, units + lane)
        third, fourth = load(distance_weights, 2 * units + lane), load(distance_weights, 3 * units + lane)
        for direction in range(4):
            patterns, stride = space.patterns[direction], grid.strides[direction] * LANES
            send_messages(messages, cells, patterns, projected, layers.source_embedding[block], lane)
            for point in range(len(cells)):
                at, incoming = (
                    cells[point] * LANES,
                    load(target_embedding, int64(patterns[point]) * units + lane),
                )
                incoming += first * either_side(messages, at, stride)
                incoming += second * either_side(messages, at, 2 * stride)
                incoming += third * either_side(messages, at, 3 * stride)
                incoming += fourth * either_side(messages, at, 4 * stride)
                incoming, at = larger(zeros(), incoming), point * units + lane
                store(aggregated, at, incoming + load(aggregated, at) if direction else incoming)


@kernel
def run_trunk(layers: Layers, grid: Grid, space: Workspace, planes: Floats) -> None:
    """Leave the trunk of `planes` [C, A] in the workspace's last slot."""
    never_inline()
    for plane in range(len(planes)):
        source, copy = planes[plane], space.planes[plane]
        for point in range(len(source)):
            copy[point] = source[point]
    _read_patterns(grid, space)
    zero_row, keeps = space.zero_row, int64(len(space.trunk) > 1)
    multiply(space.trunk[0], zero_row, layers.stem_bias, space.planes, True, layers.stem, True)
    for block in range(len(layers.mix)):
        slot = block * keeps
        trunk, inner = space.trunk[slot], space.inner[slot]
        projected, aggregated = space.projected[slot], space.aggregated[slot]
        multiply(projected, zero_row, zero_row[0], trunk, False, layers.send[block], False)
        _aggregate(layers, block, grid, space, projected, aggregated)
        multiply(inner, trunk, layers.receive_bias[block], aggregated, False, layers.receive[block], True)
        multiply(
            space.trunk[slot + keeps], trunk, layers.mix_bias[block], inner, False, layers.mix[block], True
        )


@kernel
def evaluate(
    layers: Layers, grid: Grid, space: Workspace, planes: Floats, logits: Floats, pooled: Floats
) -> None:
    """Fill `logits` [B, A], and `pooled` [B, 2, channels] with each channel's sum and maximum."""
    trunk, channels = space.trunk[-1], len(layers.policy)
    for row in range(len(planes)):
        run_trunk(layers, grid, space, planes[row])
        for point in range(len(grid.cells)):
            products = zeros()
            for lane in range(0, channels, LANES):
                products += load(trunk, point * channels + lane) * load(layers.policy, lane)
            logits[row, point] = total(products)
        for lane in range(0, channels, LANES):
            summed = highest = zeros()
            for point in range(len(grid.cells)):
                activity = load(trunk, point * channels + lane)
                summed, highest = summed + activity, larger(highest, activity)
            store(pooled[row], lane, summed)
            store(pooled[row], channels + lane, highest)
