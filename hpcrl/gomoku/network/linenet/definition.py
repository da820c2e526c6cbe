"""The line network's blocks: what they read, their fresh weights, and their ONNX graph.

Along each of its lines a point has a pattern: the shapes that either colour would make there, or the stone
that stands there and the shape that it is part of. With x a point's channels, a block works out

    message = relu(x @ send + source_embedding[pattern])                     for each of the four lines
    incoming = relu(distance_weights * messages within REACH + target_embedding[pattern])     likewise
    x = relu(x + relu(x + sum(incoming) @ receive + receive_bias) @ mix + mix_bias)

Only the strongest `points` of the board send, receive and are pooled. Another point's logit is linear in its
strength (`other_points`). Older models have no `points`: all take part, with freestyle's patterns.

All directions share their weights, so a turned or mirrored board gives the same answer, turned alike.
Model files call the two embeddings `sent` and `listening`, and the distance weights `loudness`.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hpcrl.gomoku.board.lines import SHAPES
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import DIRECTIONS, shape_tables
from hpcrl.gomoku.network.planes import OTHER_STONE, OWN_STONE, PATTERNS
from hpcrl.nn.onnx_graph import Graph

REACH = 4
STEPS = tuple(step for step in range(-REACH, REACH + 1) if step)  # A line's digits, the lowest first.
MATRICES = "send", "receive", "mix"
UNIT_MULTIPLE = 16  # Of a message. Fewer would be no faster.
STRENGTH_UNIT = 16  # Of the slope in `other_points`.
LEAK = 0.1  # Without it, a unit of the value head that falls below zero never learns again.


def points_of(weights: Mapping[str, NDArray[Any]]) -> int:
    """Return `network.points`."""
    return int(weights["points"][0]) if "points" in weights else 0


def leak_of(weights: Mapping[str, NDArray[Any]]) -> float:
    """Return the slope of the value head's units below zero."""
    return LEAK if "points" in weights else 0.0


@functools.cache
def shape_by_code() -> NDArray[np.uint8]:
    """Return each line's shape in freestyle, for a network whose planes hold no patterns."""
    return shape_tables(Rules(11, 11))[0, : 3 ** (len(STEPS) + 1) : 3].copy()


def star() -> NDArray[np.float32]:
    """Return [4, len(STEPS), side, side]: for each direction and step, a kernel with a one at that point."""
    taps = np.zeros((len(DIRECTIONS), len(STEPS), 2 * REACH + 1, 2 * REACH + 1), np.float32)
    for direction, (dx, dy) in enumerate(DIRECTIONS):
        for place, step in enumerate(STEPS):
            taps[direction, place, REACH + step * dy, REACH + step * dx] = 1
    return taps


def rays() -> NDArray[np.float32]:
    """Return [4, REACH, side, side]: the same for each distance, with a one on either side."""
    return star()[:, REACH:] + star()[:, REACH - 1 :: -1]


def fresh_blocks(blocks: int, channels: int, rng: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    units = UNIT_MULTIPLE * math.ceil(channels / 2 / UNIT_MULTIPLE)
    fresh = {
        "send": rng.normal(0, np.sqrt(2 / channels), (blocks, channels, units)),
        "sent": rng.normal(0, 0.3, (blocks, PATTERNS, units)),
        "loudness": np.broadcast_to(np.array([0.3, 0.3, 0.2, 0.1])[:, None], (blocks, REACH, units)),
        "listening": rng.normal(0, 0.3, (blocks, PATTERNS, units)),
        "receive": rng.normal(0, 0.3 * np.sqrt(2 / units), (blocks, units, channels)),
        "receive_bias": np.zeros((blocks, channels)),
        "mix": np.zeros((blocks, channels, channels)),
        "mix_bias": np.zeros((blocks, channels)),
    }
    return {f"lines.{name}": np.array(array, np.float32, order="C") for name, array in fresh.items()}


def add_patterns(graph: Graph, planes: str, count: int, history: int) -> str:
    """Return [B, 4, height, width] for `count` planes."""
    taps = np.einsum("dsyx,s->dyx", star(), 3 ** np.arange(len(STEPS), dtype=np.float32))
    shapes, taken = [], []
    for own, other in (0, history), (history, 0):
        digit = np.zeros((1, count, 1, 1), np.float32)
        digit[0, [2 * history + 1, own, other], 0, 0] = 1, 1, -1
        codes = graph.add("Conv", graph.add("Conv", planes, digit), taps[:, None], pads=[REACH] * 4)
        codes = graph.add("Cast", graph.add("Round", codes), to=TensorProto.INT64)
        codes = graph.add("Clip", codes, np.array(0), np.array(len(shape_by_code()) - 1))
        shapes.append(graph.add("Cast", graph.add("Gather", shape_by_code(), codes), to=TensorProto.INT64))
        stones = graph.add("Gather", planes, np.array([own]), axis=1)
        taken.append(graph.add("Greater", stones, np.array(0, np.float32)))
    found = graph.add("Add", graph.add("Mul", shapes[0], np.array(SHAPES)), shapes[1])
    for side, first in (1, OTHER_STONE), (0, OWN_STONE):
        found = graph.add("Where", taken[side], graph.add("Add", shapes[side], np.array(first)), found)
    return found


def add_choice(graph: Graph, strengths: str, points: int) -> str:
    """Return 1 for the strongest `points` of [B, 1, height, width] and all that tie, and 0 for the others."""
    padded = graph.add("Pad", graph.add("Flatten", strengths), np.array([0, 0, 0, points]))
    strongest = graph.add("TopK", padded, np.array([points]), unused_outputs=1)
    least = graph.add("Max", graph.add("ReduceMin", strongest, axes=[1]), 1.0)
    chosen = graph.add("GreaterOrEqual", strengths, graph.add("Reshape", least, np.array([-1, 1, 1, 1])))
    return graph.add("Cast", chosen, to=TensorProto.FLOAT)


def add_blocks(
    graph: Graph, trunk: str, patterns: str, chosen: str | None, weights: Mapping[str, NDArray[Any]]
) -> str:
    """Append the blocks. The four lines' messages lie side by side, as the channels of one image."""

    def pointwise(source: str, matrix: NDArray[Any], *bias: NDArray[Any]) -> str:
        return graph.add("Conv", source, np.ascontiguousarray(matrix.T)[:, :, None, None], *bias)

    def rectified(source: str, addend: str) -> str:
        return graph.add("Relu", graph.add("Add", source, addend))

    def looked_up(table: NDArray[Any]) -> str:
        rows = graph.add("Concat", *(graph.add("Gather", table, line) for line in by_line), axis=3)
        return graph.add("Transpose", rows, perm=[0, 3, 1, 2])

    by_line = [graph.add("Gather", patterns, np.array(direction), axis=1) for direction in range(4)]
    for number in range(len(weights["lines.mix"])):
        block = {name[6:]: array[number] for name, array in weights.items() if name.startswith("lines.")}
        messages = rectified(pointwise(trunk, np.tile(block["send"], 4)), looked_up(block["sent"]))
        if chosen:
            messages = graph.add("Mul", messages, chosen)
        taps = np.einsum("dkyx,ku->duyx", rays(), block["loudness"])
        taps = taps.reshape(-1, 1, *taps.shape[2:])
        carried = graph.add("Conv", messages, taps, pads=[REACH] * 4, group=len(taps))
        aggregated = rectified(carried, looked_up(block["listening"]))
        inner = rectified(
            pointwise(aggregated, np.tile(block["receive"], (4, 1)), block["receive_bias"]), trunk
        )
        trunk = rectified(pointwise(inner, block["mix"], block["mix_bias"]), trunk)
    return trunk
