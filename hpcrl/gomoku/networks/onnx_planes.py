"""`planes.encode_position` as ONNX, so that an exported network needs only the stones."""

import numpy as np
from onnx import TensorProto

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import REACH
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import DIRECTIONS, PLACE_VALUES, shape_tables
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.linenet import definition
from hpcrl.gomoku.networks.planes import (
    MOST_STRENGTH,
    OTHER_STONE,
    OWN_STONE,
    PATTERN_STRENGTHS,
    STONE_STRENGTH,
    freestyle_shapes,
)
from hpcrl.nn.onnx_graph import Graph


def add_planes(graph: Graph, planes: str, architecture: Architecture, rules: Rules) -> str:
    """Return all the planes that a network reads, given those of the stones."""
    history, counts, patterns = architecture.history, architecture.shapes, architecture.points > 0
    freestyle = _add_freestyle_lines(graph, planes, history) if architecture.lines and not patterns else []
    if not counts and not patterns:
        return graph.add("Concat", planes, *freestyle, axis=1)
    shapes = _add_shapes(graph, planes, history, rules)
    to_empty = np.zeros((1, 2 * history + 2, 1, 1), np.float32)
    to_empty[0, [-1, 0, history], 0, 0] = 1, -1, -1
    empty, parts = graph.add("Conv", planes, to_empty), [planes]
    each_shape = np.arange(1, lines.SHAPES, dtype=np.int64).reshape(-1, 1, 1, 1)
    for side in range(2 if counts else 0):
        own = graph.add("Gather", shapes, 4 * side + np.arange(4)[None], axis=1)  # [B, 1, 4, height, width]
        matches = graph.add("Cast", graph.add("Equal", own, each_shape), to=TensorProto.FLOAT)
        parts.append(graph.add("Mul", graph.add("ReduceSum", matches, np.array([2]), keepdims=0), empty))
    if patterns:
        stones = [graph.add("Gather", planes, np.array([plane]), axis=1) for plane in (0, history)]
        parts += _add_lines(graph, shapes, empty, *stones)
    return graph.add("Concat", *parts, *freestyle, axis=1)


def _add_shapes(graph: Graph, planes: str, history: int, rules: Rules) -> str:
    """Return [B, 8, height, width], the mover's first, from the codes that a convolution finds."""
    stones, black_to_move, on_board = (0, history), 2 * history, 2 * history + 1
    to_codes = np.zeros((2, 4, on_board + 1, 2 * REACH + 1, 2 * REACH + 1), np.float32)
    for side in range(2):
        for direction, (dx, dy) in enumerate(DIRECTIONS):
            for step, value in PLACE_VALUES.items():
                taps = to_codes[side, direction, :, REACH + step * dy, REACH + step * dx]
                taps[[on_board, stones[side], stones[1 - side]]] = value, value, -value
        to_codes[side, :, black_to_move, REACH, REACH] = lines.CODES * (1 - 2 * side)  # To black's table.
    offsets = np.repeat(np.array([0, lines.CODES], np.float32), 4)
    codes = graph.add("Conv", planes, to_codes.reshape(8, *to_codes.shape[2:]), offsets, pads=[REACH] * 4)
    codes = graph.add("Cast", graph.add("Round", codes), to=TensorProto.INT64)
    codes = graph.add("Clip", codes, np.array(0), np.array(2 * lines.CODES - 1))  # Any planes give an answer.
    return graph.add("Cast", graph.add("Gather", shape_tables(rules).ravel(), codes), to=TensorProto.INT64)


def _add_lines(graph: Graph, shapes: str, empty: str, own: str, other: str) -> list[str]:
    """Return the patterns [B, 4, height, width], and the strengths."""

    def plus(source: str, number: int) -> str:
        return graph.add("Add", source, float(number))

    def by_point(if_empty: str, if_own: str, if_other: str) -> str:
        pairs = (empty, if_empty), (own, if_own), (other, if_other)
        return graph.add("Sum", *(graph.add("Mul", *pair) for pair in pairs))

    sides = [graph.add("Gather", shapes, 4 * side + np.arange(4), axis=1) for side in range(2)]
    ours, theirs = (graph.add("Cast", side, to=TensorProto.FLOAT) for side in sides)
    both = graph.add("Add", graph.add("Mul", ours, float(lines.SHAPES)), theirs)
    patterns = by_point(both, plus(ours, OWN_STONE), plus(theirs, OTHER_STONE))
    indices = graph.add("Cast", patterns, to=TensorProto.INT64)
    indices = graph.add("Clip", indices, np.array(0), np.array(len(PATTERN_STRENGTHS) - 1))
    by_line = graph.add("Gather", PATTERN_STRENGTHS.astype(np.float32), indices)
    summed = graph.add("ReduceSum", by_line, np.array([1]))
    strengths = by_point(plus(summed, 1), plus(summed, STONE_STRENGTH), plus(summed, STONE_STRENGTH))
    return [patterns, graph.add("Min", strengths, float(MOST_STRENGTH))]


def _add_freestyle_lines(graph: Graph, planes: str, history: int) -> list[str]:
    """Return the patterns and the strengths for a network that works on all points."""
    place_values = 3 ** np.arange(len(definition.STEPS), dtype=np.float32)
    taps, table = np.einsum("dsyx,s->dyx", definition.step_kernels(), place_values), freestyle_shapes()
    shapes, taken = [], []
    for own, other in (0, history), (history, 0):
        to_digit = np.zeros((1, 2 * history + 2, 1, 1), np.float32)
        to_digit[0, [-1, own, other], 0, 0] = 1, 1, -1
        digits = graph.add("Conv", planes, to_digit)
        codes = graph.add("Conv", digits, taps[:, None], pads=[definition.REACH] * 4)
        codes = graph.add("Cast", graph.add("Round", codes), to=TensorProto.INT64)
        codes = graph.add("Clip", codes, np.array(0), np.array(len(table) - 1))
        shapes.append(graph.add("Gather", table.astype(np.float32), codes))
        stones = graph.add("Gather", planes, np.array([own]), axis=1)
        taken.append(graph.add("Greater", stones, 0.0))
    patterns = graph.add("Add", graph.add("Mul", shapes[0], float(lines.SHAPES)), shapes[1])
    for side, first in (1, OTHER_STONE), (0, OWN_STONE):
        patterns = graph.add("Where", taken[side], graph.add("Add", shapes[side], float(first)), patterns)
    return [patterns, graph.add("Add", graph.add("Mul", stones, 0.0), 1.0)]
