"""Positions as the network sees them, under the board's symmetries."""

import functools

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.rules import Stones
from hpcrl.runtime.kernels import kernel

Floats = NDArray[np.float32]
Points = NDArray[np.int64]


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
def encode_batch(stones: Stones, plies: NDArray[np.int16], chosen: Points, planes: Floats) -> None:
    for row in range(len(stones)):
        encode(stones[row], int(plies[row]), chosen[row], planes[row])
