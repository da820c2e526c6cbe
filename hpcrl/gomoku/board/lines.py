"""What a stone on each point would make along its four lines, kept up to date move by move.

The five points to either side of a point are a number in base 3, its line's code: 0 for the opponent or the
edge, 1 for empty, 2 for an own stone. A table turns the code into a shape. A point's tally adds up its four
shapes in one integer: their strength in the low bits, and above that a count of each shape.

LAYOUT and POSITION are records of fixed size, which kernels pass as bare pointers.
"""

from typing import Any, TypeAlias

import numpy as np

from hpcrl.gomoku.board.rules import BLACK, NO_POINT, RENJU, Rules, Stones
from hpcrl.gomoku.board.rules import is_forbidden as is_forbidden_on_board
from hpcrl.gomoku.config import LARGEST_BOARD
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel, never_inline

# An open four wins at two points. An open three can become one, and a three only a plain four, and so on.
DEAD, ONE, OPEN_ONE, TWO, OPEN_TWO, WIDE_TWO, THREE, OPEN_THREE, FOUR, OPEN_FOUR, FIVE = range(11)
SHAPES = 11
REACH = 5
CODES = 3 ** (2 * REACH)
MOST_POINTS = LARGEST_BOARD**2

STRENGTH_BITS, COUNT_BITS = 10, 3
STRENGTH = 2**STRENGTH_BITS - 1
FAILURES = 2048
FIRST_POINT = int64(0)


def count_unit(shape: int) -> int:
    return 1 << (STRENGTH_BITS + COUNT_BITS * shape)


# Masks for a tally, or for the OR of many.
FIVES = 7 * count_unit(FIVE)
FOURS = 7 * (count_unit(FOUR) + count_unit(OPEN_FOUR))
WINNING_FOURS = 6 * count_unit(FOUR) + 7 * count_unit(OPEN_FOUR)
THREES = 7 * (count_unit(THREE) + count_unit(OPEN_THREE))
DOUBLE_THREES = 6 * count_unit(OPEN_THREE)

Layout: TypeAlias = Any
Position: TypeAlias = Any

LAYOUT = np.dtype(
    [
        *((name, "i8") for name in ("width", "height", "connect", "rule", "area")),
        ("shape_tally", "i8", SHAPES),  # What a shape adds to a tally.
        ("keys", "i8", (2, MOST_POINTS)),  # For hashing, by colour.
        ("links", "u2", MOST_POINTS),  # How many codes a point is a digit of.
        ("line", "u2", (MOST_POINTS, 8 * REACH)),  # Each of them, as 4 * point + direction.
        ("digit", "u2", (MOST_POINTS, 8 * REACH)),  # Our point's place value in it.
        ("mirror", "u2", (MOST_POINTS, 8 * REACH)),  # That point's place value in our own code.
        ("empty_codes", "u2", 4 * MOST_POINTS),
        ("shape", "u1", (2, CODES)),  # By colour, since renju treats them differently.
    ],
    align=True,
)

POSITION = np.dtype(
    [
        ("tally", "i8", (2, MOST_POINTS)),
        ("codes", "u2", (2, 4 * MOST_POINTS)),
        ("shapes", "u1", (2, 4 * MOST_POINTS)),  # Of those codes.
        ("stones", "i2", MOST_POINTS),
        # The solver's scratch space.
        ("attempts", "i8"),
        ("sequence", "i2", MOST_POINTS),
        ("failures", "i8", FAILURES),
    ],
    align=True,
)


@inlined_kernel
def _shift_codes(layout: Layout, position: Position, point: int, colour: int, sign: int) -> None:
    codes, tally, shape, shape_tally = position.codes, position.tally, layout.shape, layout.shape_tally
    at = np.uint64(point)  # Unsigned indices spare numba's check for negative ones.
    for link in range(layout.links[at]):
        line, digit = layout.line[at, link], layout.digit[at, link]
        for side in range(2):
            code = np.uint16(codes[side, line] + (sign if side == colour else -sign) * digit)
            old, new = position.shapes[side, line], shape[side, code]
            codes[side, line], position.shapes[side, line] = code, new
            tally[side, np.uint16(line >> 2)] += shape_tally[new] - shape_tally[old]


@in_place_kernel
def make_move(layout: Layout, position: Position, point: int, number: int) -> None:
    """Put down the stone with this move number."""
    never_inline()
    position.stones[point] = number
    _shift_codes(layout, position, point, number & 1, 1)


@in_place_kernel
def undo_move(layout: Layout, position: Position, point: int) -> None:
    never_inline()
    _shift_codes(layout, position, point, position.stones[point] & 1, -1)
    position.stones[point] = 0


@in_place_kernel
def set_position(layout: Layout, position: Position, stones: Stones) -> None:
    never_inline()
    codes, tally = position.codes, position.tally
    for line in range(4 * layout.area):
        codes[0, line] = codes[1, line] = layout.empty_codes[line]
    for point in range(layout.area):
        stone = position.stones[point] = stones[point]
        for link in range(layout.links[point] if stone else 0):
            line, digit = layout.line[point, link], layout.digit[point, link]
            for side in range(2):
                codes[side, line] += digit if stone > 0 and stone & 1 == side else -int64(digit)
    for side in range(2):
        for point in range(layout.area):
            total = 0
            for line in range(4 * point, 4 * point + 4):
                shape = position.shapes[side, line] = layout.shape[side, codes[side, line]]
                total += layout.shape_tally[shape]
            tally[side, point] = total


@in_place_kernel
def available_shapes(layout: Layout, position: Position, colour: int) -> int:
    """Return the OR of the empty points' tallies, which shows what `colour` could make anywhere."""
    never_inline()
    tally, stones, found = position.tally[colour], position.stones, 0
    for point in range(layout.area):
        found |= tally[point] & -int64(stones[point] == 0)
    return found


@in_place_kernel
def next_point(layout: Layout, position: Position, colour: int, mask: int, start: int) -> int:
    """Return the first empty point from `start` on whose tally meets the mask, or NO_POINT."""
    tally = position.tally[colour]
    for point in range(start, layout.area):
        if tally[np.uint64(point)] & mask and position.stones[point] == 0:
            return point
    return NO_POINT


@inlined_kernel
def rules_in(layout: Layout) -> Rules:
    return Rules(layout.width, layout.height, layout.connect, layout.rule)


@kernel
def stones_in(layout: Layout, position: Position) -> Stones:
    return position.stones[: layout.area]


@inlined_kernel
def is_forbidden(layout: Layout, position: Position, point: int, colour: int) -> bool:
    if layout.rule != RENJU or colour != BLACK:
        return False
    return is_forbidden_on_board(rules_in(layout), stones_in(layout, position), point, colour)
