"""The tables behind `lines`: the shape of every line, and which points share a line."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import REACH
from hpcrl.gomoku.board.rules import BLACK, FREESTYLE, RENJU, STANDARD, WHITE, Rules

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
