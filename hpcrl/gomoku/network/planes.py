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
Points = NDArray[np.int64]

SHAPE_PLANES = 2 * (lines.SHAPES - 1)  # None for dead lines, which are what is left of four.
MOST_STONE_PLANES = 2 * MOST_HISTORY + 2


def stone_planes(input_planes: int) -> int:
    """Return how many planes show stones. The shapes' planes outnumber them, so the total tells."""
    return input_planes - SHAPE_PLANES if input_planes > MOST_STONE_PLANES else input_planes


@functools.cache
def symmetries(width: int, height: int) -> Points:
    """Return [8, A], or [4, A] for an oblong: the board's point that each point of an image shows."""
    grid = np.arange(width * height).reshape(height, width)
    images = [grid, grid[::-1], grid[:, ::-1], grid[::-1, ::-1]]
    if width == height:
        images += [image.T for image in images]
    return np.stack([image.ravel() for image in images])


@kernel
def encode(stones: Stones, ply: int, symmetry: Points, planes: Floats) -> None:
    """Fill `planes` [2H + 2, A].

    They hold the mover's stones now and before each of its last H - 1 moves, the same for the opponent,
    ones if black is to move, and ones on the board, which show a convolution where the edge is.
    """
    history = (len(planes) - 2) // 2
    black_to_move = (ply + 1) & 1
    for plane in range(2 * history):
        newest = ply - 2 * (plane % history) - (plane < history)
        for shown in range(len(stones)):
            stone = stones[symmetry[shown]]
            planes[plane, shown] = (stone > 0) & (stone <= newest) & ((newest - stone) & 1 == 0)
    for shown in range(len(stones)):
        planes[2 * history, shown] = black_to_move
        planes[2 * history + 1, shown] = stones[symmetry[shown]] >= 0


@kernel
def encode_position(layout: Layout, position: Position, ply: int, symmetry: Points, planes: Floats) -> None:
    """Fill the stones' planes, and any after them: each shape's count at the empty points, mover first."""
    never_inline()
    first = len(planes) - SHAPE_PLANES if len(planes) > MOST_STONE_PLANES else len(planes)
    encode(lines.stones_in(layout, position), ply, symmetry, planes[:first])
    if first == len(planes):
        return
    counts = np.empty(len(symmetry), np.uint32)
    for side in range(2):
        tally = position.tally[(ply + 1 + side) & 1]
        for shown in range(len(counts)):
            point = np.uint64(symmetry[shown])
            live = tally[point] >> (lines.STRENGTH_BITS + lines.COUNT_BITS)
            counts[shown] = live & -int64(position.stones[point] == 0)
        for shape in range(lines.SHAPES - 1):
            plane = planes[first + side * (lines.SHAPES - 1) + shape]
            shift = np.uint32(lines.COUNT_BITS * shape)
            for shown in range(len(counts)):
                plane[shown] = np.int32(np.uint32(counts[shown] >> shift) & np.uint32(7))


@kernel
def encode_batch(
    layouts: NDArray[Any], stones: Stones, plies: NDArray[np.int16], chosen: Points, planes: Floats
) -> None:
    positions = np.empty(1, lines.POSITION)
    for row in range(len(stones)):
        lines.set_position(layouts[0], positions[0], stones[row])
        encode_position(layouts[0], positions[0], int64(plies[row]), chosen[row], planes[row])
