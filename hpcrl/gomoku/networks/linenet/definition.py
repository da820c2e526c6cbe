"""The line network's blocks: what they work out, and their constants.

Along each of its lines a point has a pattern: the shapes that either colour would make there, or the stone
that stands there and the shape that it is part of. With x a point's channels, a block works out

    message = relu(x @ send + source_embedding[pattern])                          for each of the four lines
    incoming = relu(distance_weights * messages within REACH + destination_embedding[pattern])     likewise
    x = relu(x + relu(x + sum(incoming) @ receive + receive_bias) @ mix + mix_bias)

Only the strongest `points` of the board, and all that tie with those, send, receive and are pooled. Another
point's logit is linear in its strength (`other_points`). With `points` at 0, the planes make all points tie.

All directions share their weights, so a turned or mirrored board gives the same answer, turned alike.
"""

import numpy as np

from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.nn.arrays import Floats

REACH = 4
STEPS = tuple(step for step in range(-REACH, REACH + 1) if step)  # To a point's neighbours along a line.
MATRICES = "send", "receive", "mix"
# Each is stored as `lines.NAME`, with the blocks along its first axis.
BLOCK_WEIGHTS = (
    "send",
    "source_embedding",
    "distance_weights",
    "destination_embedding",
    "receive",
    "receive_bias",
    "mix",
    "mix_bias",
)
STRENGTH_UNIT = 16  # Of the slope in `other_points`.


def step_kernels() -> Floats:
    """Return [4, len(STEPS), side, side]: for each direction and step, a kernel with a one at that point."""
    taps = np.zeros((len(DIRECTIONS), len(STEPS), 2 * REACH + 1, 2 * REACH + 1), np.float32)
    for direction, (dx, dy) in enumerate(DIRECTIONS):
        for place, step in enumerate(STEPS):
            taps[direction, place, REACH + step * dy, REACH + step * dx] = 1
    return taps


def distance_kernels() -> Floats:
    """Return [4, REACH, side, side]: for each direction and distance, a kernel with a one on either side."""
    return step_kernels()[:, REACH:] + step_kernels()[:, REACH - 1 :: -1]
