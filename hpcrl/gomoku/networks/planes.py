"""Positions as the network sees them, under the board's symmetries."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import Layout, Position
from hpcrl.gomoku.board.rules import Rules, Stones
from hpcrl.gomoku.board.shapes import DIRECTIONS, layout_of, shape_tables
from hpcrl.runtime.kernels import in_place_kernel, int64, kernel, never_inline

Planes = NDArray[np.uint8]
Points = NDArray[np.int64]

SHAPE_PLANES = 2 * (lines.SHAPES - 1)  # None for dead lines, which are what is left of four.
LINE_PLANES = 5  # The pattern along each line, and the point's strength.
# What a shape adds to a point's strength. Line blocks work on the strongest points.
SHAPE_STRENGTHS = np.array([0, 0, 1, 3, 7, 8, 9, 16, 20, 30, 60])
STONE_STRENGTH, MOST_STRENGTH = 8, 255
# An empty point's pattern is the mover's shape * SHAPES + the opponent's. A stone's is its own shape + these.
OWN_STONE, OTHER_STONE = lines.SHAPES**2, lines.SHAPES**2 + lines.SHAPES
PATTERNS = OTHER_STONE + lines.SHAPES
PATTERN_STRENGTHS = np.concatenate(
    [np.add.outer(SHAPE_STRENGTHS, SHAPE_STRENGTHS).ravel(), SHAPE_STRENGTHS, SHAPE_STRENGTHS]
)
FREESTYLE_REACH = 4  # No stone further along a line matters to a freestyle five.


class PlaneSet(NamedTuple):
    """The planes that a network reads. Each kind has so many, and they come in this order."""

    stones: int  # See `encode`.
    shapes: int  # SHAPE_PLANES or 0.
    lines: int  # LINE_PLANES or 0.
    freestyle_shapes: NDArray[np.uint8]  # The table for `_encode_freestyle_lines`, or empty if it is unused.

    @classmethod
    def of(cls, history: int, *, shapes: bool, lines: bool, all_points: bool) -> Self:
        table = freestyle_shapes() if lines and all_points else np.zeros(0, np.uint8)
        return cls(2 * history + 2, SHAPE_PLANES if shapes else 0, LINE_PLANES if lines else 0, table)

    @property
    def stem(self) -> int:
        """How many the first layer reads."""
        return self.stones + self.shapes

    @property
    def total(self) -> int:
        return self.stem + self.lines


@functools.cache
def freestyle_shapes() -> NDArray[np.uint8]:
    """Return the shapes for five in a row, by a code of `lines` without its first digit and its last."""
    return shape_tables(Rules(11, 11))[0, : 3 ** (2 * FREESTYLE_REACH + 1) : 3].copy()


@functools.cache
def symmetries(width: int, height: int) -> Points:
    """Return [8, A], or [4, A] for an oblong: the board's point that each point of an image shows."""
    grid = np.arange(width * height).reshape(height, width)
    images = [grid, grid[::-1], grid[:, ::-1], grid[::-1, ::-1]]
    if width == height:
        images += [image.T for image in images]
    return np.stack([image.ravel() for image in images])


def plane_permutation(planes: PlaneSet, width: int, symmetry: Points) -> Points:
    """Return where each number of a turned position's flattened planes lies in the upright one's."""
    order = np.arange(planes.total)
    if planes.lines:
        order[planes.stem : -1] = planes.stem + np.array(_turned_directions(width, symmetry))
    return (order[:, None] * len(symmetry) + symmetry).ravel()


@in_place_kernel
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
    area = len(symmetry)
    patterns, stones = np.empty(4 * area, np.uint8), np.empty(area, np.uint32)
    for at in range(area):  # Each line gets a byte: 0 if its point is empty, 1 if it is the mover's, or 2.
        stone = position.stones[at]
        stones[at] = (0 if stone == 0 else 1 if stone & 1 == mover else 2) * 0x01010101
    owners = stones.view(np.uint8)
    for line in range(4 * area):
        ours, theirs, owner = position.shapes[mover, line], position.shapes[other, line], owners[line]
        of_stone = np.uint8(OWN_STONE + ours) if owner == 1 else np.uint8(OTHER_STONE + theirs)
        patterns[line] = of_stone if owner else np.uint8(ours * lines.SHAPES + theirs)
    for shown in range(area):
        point = np.uint64(symmetry[shown])
        stone = position.stones[point]
        strength = 1 + (STONE_STRENGTH - 1) * (stone != 0)
        for direction in range(4):
            pattern = planes[direction, shown] = patterns[np.uint64(4 * int64(point) + turned[direction])]
            strength += PATTERN_STRENGTHS[pattern]
        planes[4, shown] = min(strength, MOST_STRENGTH) if stone >= 0 else 0


@kernel
def _encode_freestyle_lines(table: NDArray[np.uint8], width: int, stones: Planes, planes: Planes) -> None:
    """Fill [LINE_PLANES, A] from the stones' planes, for a line network that works on all points.

    Its patterns are freestyle's under any rule. All points get the same strength, so all are chosen.
    """
    never_inline()
    own, other, on_board = stones[0], stones[len(stones) // 2 - 1], stones[-1]
    stride, area = width + FREESTYLE_REACH, len(own)  # A margin ends each line.
    first = FREESTYLE_REACH * (stride + 1)
    digits = np.zeros((2, 2 * first + area // width * stride), np.int32)
    for point in range(area):
        cell, lead = first + point + point // width * FREESTYLE_REACH, int64(own[point]) - int64(other[point])
        digits[0, cell], digits[1, cell] = on_board[point] + lead, on_board[point] - lead
        planes[4, point] = 1
    for direction, (dx, dy) in enumerate(DIRECTIONS):
        for point in range(area):
            cell, our_code, their_code = first + point + point // width * FREESTYLE_REACH, 0, 0
            for step in range(FREESTYLE_REACH, -FREESTYLE_REACH - 1, -1):
                if step:
                    at = np.uint64(cell + step * (dy * stride + dx))
                    our_code, their_code = 3 * our_code + digits[0, at], 3 * their_code + digits[1, at]
            ours, theirs = int64(table[our_code]), int64(table[their_code])
            pattern = OTHER_STONE + theirs if other[point] else ours * lines.SHAPES + theirs
            planes[direction, point] = OWN_STONE + ours if own[point] else pattern


@in_place_kernel
def encode_position(
    kinds: PlaneSet, layout: Layout, position: Position, ply: int, symmetry: Points, planes: Planes
) -> None:
    """Fill `planes` [kinds.total, A]."""
    never_inline()
    stones, end = planes[: kinds.stones], kinds.stones + kinds.shapes
    encode(lines.stones_in(layout, position), ply, symmetry, stones)
    if kinds.shapes:
        _encode_shapes(position, ply, symmetry, planes[kinds.stones : end])
    if len(kinds.freestyle_shapes):
        _encode_freestyle_lines(kinds.freestyle_shapes, int64(layout.width), stones, planes[end:])
    elif kinds.lines:
        _encode_lines(layout, position, ply, symmetry, planes[end:])


@kernel
def _encode_boards(
    kinds: PlaneSet,
    layouts: NDArray[Any],
    stones: Stones,
    plies: NDArray[np.int16],
    seen: Points,
    planes: Planes,
) -> None:
    positions = np.empty(1, lines.POSITION)
    for row in range(len(stones)):
        lines.set_position(layouts[0], positions[0], stones[row])
        encode_position(kinds, layouts[0], positions[0], int64(plies[row]), seen[row], planes[row])


def encode_batch(
    kinds: PlaneSet, rules: Rules, stones: Stones, plies: NDArray[np.int16], seen: Points
) -> Planes:
    """Return [B, kinds.total, height, width] for boards [B, A], each under the symmetry in `seen` [B, A]."""
    planes = np.empty((len(stones), kinds.total, rules.area), np.uint8)
    _encode_boards(kinds, layout_of(rules), stones, plies, seen, planes)
    return planes.reshape(len(stones), kinds.total, rules.height, rules.width)
