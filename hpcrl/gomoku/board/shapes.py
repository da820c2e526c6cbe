"""The tables behind `lines`: the shape of every line, and which points share a line."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import REACH
from hpcrl.gomoku.board.rules import BLACK, FREESTYLE, RENJU, STANDARD, WHITE, Rules
from hpcrl.nn.onnx_graph import Graph

DIRECTIONS = (1, 0), (0, 1), (1, 1), (1, -1)
PLACE_VALUES = {step: 3**place for place, step in enumerate(s for s in range(-REACH, REACH + 1) if s)}
STRENGTHS = 0, 1, 2, 3, 6, 7, 7, 13, 14, 30, 100  # By shape, for the classical opponent.

# A shape, the shapes that one more stone must make of it, and in how many ways at least.
_LADDER = (
    (lines.OPEN_FOUR, (lines.FIVE,), 2),
    (lines.FOUR, (lines.FIVE,), 1),
    (lines.OPEN_THREE, (lines.OPEN_FOUR,), 1),
    (lines.THREE, (lines.FOUR,), 1),
    (lines.WIDE_TWO, (lines.OPEN_THREE,), 4),
    (lines.OPEN_TWO, (lines.OPEN_THREE,), 1),
    (lines.TWO, (lines.THREE,), 1),
    (lines.OPEN_ONE, (lines.WIDE_TWO, lines.OPEN_TWO), 1),
    (lines.ONE, (lines.TWO,), 1),
)


def are_exact(rules: Rules) -> bool:
    """A longer row does not fit a code. It is described as if five won, which can prove nothing."""
    return rules.connect <= REACH


@functools.cache
def _shapes(connect: int, overline_wins: bool) -> NDArray[np.uint8]:
    codes = np.arange(lines.CODES, dtype=np.int32)
    digits = {step: codes // value % 3 for step, value in PLACE_VALUES.items()}
    length = 1 + sum(
        np.logical_and.accumulate([digits[side * step] == 2 for step in range(1, REACH + 1)]).sum(0)
        for side in (1, -1)
    )
    shape = np.where(length >= connect if overline_wins else length == connect, lines.FIVE, lines.DEAD)
    shape = shape.astype(np.uint8)
    is_empty = np.array([digit == 1 for digit in digits.values()])
    grown = codes + is_empty * np.array(list(PLACE_VALUES.values()), np.int32)[:, None]
    for result, targets, ways in _LADDER:
        found = (np.isin(shape, targets)[grown] & is_empty).sum(0, dtype=np.uint8)
        shape[(shape == lines.DEAD) & (found >= ways)] = result
    return shape


def shape_tables(rules: Rules) -> NDArray[np.uint8]:
    """Return [2, CODES]: each code's shape, for white and for black."""
    exact = {WHITE: rules.rule == STANDARD, BLACK: rules.rule in (STANDARD, RENJU)}
    return np.stack([_shapes(min(rules.connect, REACH), not exact[colour]) for colour in (WHITE, BLACK)])


@functools.lru_cache(maxsize=8)
def layout_of(rules: Rules) -> NDArray[Any]:
    """Return [1] of LAYOUT."""
    layouts = np.zeros(1, lines.LAYOUT)
    layout = layouts[0]
    for name in ("width", "height", "connect", "rule", "area"):
        layout[name] = getattr(rules, name)
    layout["shape"] = shape_tables(rules)
    layout["shape_tally"] = [strength + lines.count_unit(shape) for shape, strength in enumerate(STRENGTHS)]
    layout["keys"] = np.random.default_rng(0).integers(2**63, size=layout["keys"].shape)
    rows, columns = np.divmod(np.arange(rules.area), rules.width)
    for direction, (dx, dy) in enumerate(DIRECTIONS):
        for step, value in PLACE_VALUES.items():
            x, y = columns + step * dx, rows + step * dy
            points = np.flatnonzero((x >= 0) & (x < rules.width) & (y >= 0) & (y < rules.height))
            layout["empty_codes"][4 * points + direction] += value
            if rules.rule != FREESTYLE or abs(step) < rules.connect:  # Further points only make overlines.
                link = points, layout["links"][points]
                layout["line"][link] = 4 * (y * rules.width + x)[points] + direction
                layout["digit"][link], layout["mirror"][link] = PLACE_VALUES[-step], value
                layout["links"][points] += 1
    return layouts


def add_shape_planes(graph: Graph, planes: str, history: int, rules: Rules) -> str:
    """Append `planes.encode_position` to a graph: a convolution finds the codes, and a table the shapes."""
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
    found = graph.add("Cast", graph.add("Gather", shape_tables(rules).ravel(), codes), to=TensorProto.INT32)
    to_empty = np.zeros((1, on_board + 1, 1, 1), np.float32)
    to_empty[0, [on_board, *stones], 0, 0] = 1, -1, -1
    empty, counts = graph.add("Conv", planes, to_empty), []
    each_shape = np.arange(1, lines.SHAPES, dtype=np.int32).reshape(-1, 1, 1, 1)
    for side in range(2):
        own = graph.add("Gather", found, 4 * side + np.arange(4)[None], axis=1)  # [B, 1, 4, height, width]
        matches = graph.add("Cast", graph.add("Equal", own, each_shape), to=TensorProto.FLOAT)
        counts.append(graph.add("Mul", graph.add("ReduceSum", matches, np.array([2]), keepdims=0), empty))
    return graph.add("Concat", planes, *counts, axis=1)
