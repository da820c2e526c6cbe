"""Positions as the network sees them, under the board's symmetries."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import Layout, Position
from hpcrl.gomoku.board.rules import Stones
from hpcrl.gomoku.config import MOST_HISTORY
from hpcrl.runtime.kernels import int64, kernel, never_inline

Floats = NDArray[np.float32]
Planes = NDArray[np.uint8]
Points = NDArray[np.int64]

SHAPE_PLANES = 2 * (lines.SHAPES - 1)  # None for dead lines, which are what is left of four.
MOST_STONE_PLANES = 2 * MOST_HISTORY + 2
LINE_PLANES = 5  # The pattern along each line, and the point's strength. Only these make the total odd.
# What a shape adds to a point's strength. Line blocks work on the strongest points.
SHAPE_STRENGTHS = np.array([0, 0, 1, 3, 7, 8, 9, 16, 20, 30, 60])
STONE_STRENGTH, MOST_STRENGTH = 8, 255
# An empty point's pattern is the mover's shape * SHAPES + the opponent's. A stone's is its own shape + these.
OWN_STONE, OTHER_STONE = lines.SHAPES**2, lines.SHAPES**2 + lines.SHAPES
PATTERNS = OTHER_STONE + lines.SHAPES
PATTERN_STRENGTHS = np.concatenate(
    [np.add.outer(SHAPE_STRENGTHS, SHAPE_STRENGTHS).ravel(), SHAPE_STRENGTHS, SHAPE_STRENGTHS]
)


def stem_planes(input_planes: int) -> int:
    """Return how many planes show stones and counts of shapes."""
    return input_planes - LINE_PLANES if input_planes % 2 else input_planes


def stone_planes(input_planes: int) -> int:
    """Return how many planes show stones. The shapes' planes outnumber them, so the total tells."""
    count = stem_planes(input_planes)
    return count - SHAPE_PLANES if count > MOST_STONE_PLANES else count


@functools.cache
def symmetries(width: int, height: int) -> Points:
    """Return [8, A], or [4, A] for an oblong: the board's point that each point of an image shows."""
    grid = np.arange(width * height).reshape(height, width)
    images = [grid, grid[::-1], grid[:, ::-1], grid[::-1, ::-1]]
    if width == height:
        images += [image.T for image in images]
    return np.stack([image.ravel() for image in images])


def plane_permutation(planes: int, width: int, symmetry: Points) -> Points:
    """Return where each number of a turned position's flattened planes lies in the upright one's."""
    order = np.arange(planes)
    if planes % 2:
        order[-LINE_PLANES:-1] = planes - LINE_PLANES + np.array(_turned_directions(width, symmetry))
    return (order[:, None] * len(symmetry) + symmetry).ravel()


@kernel
def _turned_directions(width: int, symmetry: Points) -> tuple[int, int, int, int]:
    """Return each direction's upright one. Rows may swap with columns, and one diagonal with the other."""
    rows = int64(abs(symmetry[min(1, len(symmetry) - 1)] - symmetry[0]) > 1)
    diagonals = int64((symmetry[0] % width > 0) != (symmetry[0] >= width))
    return rows, 1 - rows, 2 + diagonals, 3 - diagonals


@kernel
def encode(stones: Stones, ply: int, symmetry: Points, planes: Planes) -> None:
    """Fill `planes` [2H + 2, A].

    They hold the mover's stones now and before each of its last H - 1 moves, the same for the opponent,
    ones if black is to move, and ones on the board, which show a convolution where the edge is.
    """
    history = (len(planes) - 2) // 2
    black_to_move = (ply + 1) & 1
    turned = np.empty(len(stones), np.int16)
    for shown in range(len(stones)):
        turned[shown] = stones[np.uint64(symmetry[shown])]
    for plane in range(2 * history):
        newest, row = np.int16(ply - 2 * (plane % history) - (plane < history)), planes[plane]
        for shown in range(len(stones)):
            stone = turned[shown]
            row[shown] = (stone > 0) & (stone <= newest) & ((newest ^ stone) & 1 == 0)
    to_move, on_board = planes[2 * history], planes[2 * history + 1]
    for shown in range(len(stones)):
        to_move[shown], on_board[shown] = black_to_move, turned[shown] >= 0


@kernel
def _encode_shapes(position: Position, ply: int, symmetry: Points, planes: Planes) -> None:
    """Fill [SHAPE_PLANES, A] with each shape's count at the empty points, the mover's first."""
    counts = np.empty(len(symmetry), np.uint32)
    for side in range(2):
        tally = position.tally[(ply + 1 + side) & 1]
        for shown in range(len(counts)):
            point = np.uint64(symmetry[shown])
            live = tally[point] >> (lines.STRENGTH_BITS + lines.COUNT_BITS)
            counts[shown] = live & -int64(position.stones[point] == 0)
        for shape in range(lines.SHAPES - 1):
            plane = planes[side * (lines.SHAPES - 1) + shape]
            shift = np.uint32(lines.COUNT_BITS * shape)
            for shown in range(len(counts)):
                plane[shown] = np.uint32(counts[shown] >> shift) & np.uint32(7)


@kernel
def _encode_lines(layout: Layout, position: Position, ply: int, symmetry: Points, planes: Planes) -> None:
    """Fill [LINE_PLANES, A]. A point's strength adds up its shapes': both colours', or a stone's own."""
    mover, other = (ply + 1) & 1, ply & 1
    turned = _turned_directions(int64(layout.width), symmetry)
    our_shapes, our_codes = layout.shape[mover], position.codes[mover]
    their_shapes, their_codes = layout.shape[other], position.codes[other]
    for shown in range(len(symmetry)):
        point = np.uint64(symmetry[shown])
        stone = position.stones[point]
        strength = 1 if stone == 0 else STONE_STRENGTH
        for direction in range(4):
            line = np.uint64(4 * int64(point) + turned[direction])
            ours, theirs = our_shapes[our_codes[line]], their_shapes[their_codes[line]]
            pattern = np.uint8(ours * lines.SHAPES + theirs)
            if stone:
                pattern = np.uint8(OWN_STONE + ours if stone & 1 == mover else OTHER_STONE + theirs)
            planes[direction, shown] = pattern
            strength += PATTERN_STRENGTHS[pattern]
        planes[4, shown] = min(strength, MOST_STRENGTH) if stone >= 0 else 0


@kernel
def encode_position(layout: Layout, position: Position, ply: int, symmetry: Points, planes: Planes) -> None:
    """Fill the stones' planes, and those of the shapes and the lines if there is room for them."""
    never_inline()
    end = len(planes) - LINE_PLANES if len(planes) % 2 else len(planes)
    first = end - SHAPE_PLANES if end > MOST_STONE_PLANES else end
    encode(lines.stones_in(layout, position), ply, symmetry, planes[:first])
    if first < end:
        _encode_shapes(position, ply, symmetry, planes[first:end])
    if end < len(planes):
        _encode_lines(layout, position, ply, symmetry, planes[end:])


@kernel
def encode_batch(
    layouts: NDArray[Any], stones: Stones, plies: NDArray[np.int16], chosen: Points, planes: Planes
) -> None:
    positions = np.empty(1, lines.POSITION)
    for row in range(len(stones)):
        lines.set_position(layouts[0], positions[0], stones[row])
        encode_position(layouts[0], positions[0], int64(plies[row]), chosen[row], planes[row])
