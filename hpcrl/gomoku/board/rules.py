"""The rules as kernels: rows, threats, and renju's forbidden moves.

A board is a flat int16 array, row by row from the top left. A point holds the number of the move that put
a stone there (odd is black), 0 if it is empty, or BLOCKED. `colour` is BLACK or WHITE, that number's parity.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel, never_inline

Stones = NDArray[np.int16]

WHITE, BLACK = int64(0), int64(1)
BLOCKED = -1
FREESTYLE, STANDARD, RENJU = 0, 1, 4  # The Gomocup protocol's numbers.
RULE_NUMBERS = {"freestyle": FREESTYLE, "standard": STANDARD, "renju": RENJU}
LEGAL, FIVE, OVERLINE, DOUBLE_FOUR, DOUBLE_THREE = range(5)
NO_POINT = -1

_DX, _DY = (1, 0, 1, 1), (0, 1, 1, -1)


class Rules(NamedTuple):
    width: int
    height: int
    connect: int = 5
    rule: int = FREESTYLE

    @property
    def area(self) -> int:
        return self.width * self.height


@inlined_kernel
def _run(rules: Rules, stones: Stones, point: int, dx: int, dy: int, colour: int) -> tuple[int, int]:
    """Return how many stones of `colour` follow `point`, and the empty point behind them or NO_POINT."""
    row: Any = np.int64(np.uint32(point) // np.uint32(rules.width))  # Far cheaper than signed division.
    x, y, count = point - row * rules.width + dx, row + dy, 0
    while 0 <= x < rules.width and 0 <= y < rules.height:
        stone = stones[y * rules.width + x]
        if stone == 0:
            return count, y * rules.width + x
        if stone < 0 or stone & 1 != colour:
            break
        x, y, count = x + dx, y + dy, count + 1
    return count, NO_POINT


@inlined_kernel
def _row_length(rules: Rules, stones: Stones, point: int, direction: int, colour: int) -> int:
    dx, dy = _DX[direction], _DY[direction]
    return 1 + _run(rules, stones, point, dx, dy, colour)[0] + _run(rules, stones, point, -dx, -dy, colour)[0]


@inlined_kernel
def _is_winning_length(rules: Rules, length: int, colour: int) -> bool:
    exact = rules.rule == STANDARD or (rules.rule == RENJU and colour == BLACK)
    return length == rules.connect or (length > rules.connect and not exact)


@in_place_kernel
def wins(rules: Rules, stones: Stones, point: int, colour: int) -> bool:
    """Tell whether a stone of `colour` on `point` completes a winning row."""
    for direction in range(4):  # numba compiles no any() of a generator.
        if _is_winning_length(rules, _row_length(rules, stones, point, direction, colour), colour):
            return True
    return False


@inlined_kernel
def _completions(
    rules: Rules, stones: Stones, point: int, direction: int, colour: int
) -> tuple[int, int, int]:
    """Return the length of the row through a stone, and the point at either end that would make it win."""
    dx, dy = _DX[direction], _DY[direction]
    ahead, front = _run(rules, stones, point, dx, dy, colour)
    behind, back = _run(rules, stones, point, -dx, -dy, colour)
    length = ahead + behind + 1
    if front != NO_POINT:
        joined = length + 1 + _run(rules, stones, front, dx, dy, colour)[0]
        front = front if _is_winning_length(rules, joined, colour) else NO_POINT
    if back != NO_POINT:
        joined = length + 1 + _run(rules, stones, back, -dx, -dy, colour)[0]
        back = back if _is_winning_length(rules, joined, colour) else NO_POINT
    return length, front, back


@in_place_kernel
def threats_through(rules: Rules, stones: Stones, point: int) -> tuple[int, int]:
    """Return at how many points the stone on `point` threatens to win next move, and one of them."""
    never_inline()
    count, threat = 0, NO_POINT
    for direction in range(4):
        _, front, back = _completions(rules, stones, point, direction, stones[point] & 1)
        count += (front != NO_POINT) + (back != NO_POINT)
        threat = max(threat, front, back)
    return count, threat


@in_place_kernel
def _straight_four_point(rules: Rules, stones: Stones, point: int, way: int) -> int:
    """Return the point that turns black's row through `point` into a straight four, or NO_POINT.

    `way` is twice the direction, plus one for its far side.
    """
    never_inline()
    direction, sign = way // 2, 1 - 2 * (way % 2)
    _, gap = _run(rules, stones, point, sign * _DX[direction], sign * _DY[direction], BLACK)
    if gap == NO_POINT:
        return NO_POINT
    length, front, back = _completions(rules, stones, gap, direction, BLACK)
    return gap if length == 4 and front != NO_POINT and back != NO_POINT else NO_POINT


@in_place_kernel
def _classify_rows(rules: Rules, stones: Stones, point: int) -> int:
    """Judge black's stone on `point`. DOUBLE_THREE here only means that two rows look like threes."""
    never_inline()
    fours = threes = longest = 0
    for direction in range(4):
        length, front, back = _completions(rules, stones, point, direction, BLACK)
        if length == 5:
            return FIVE
        longest = max(longest, length)
        ends = (front != NO_POINT) + (back != NO_POINT)
        fours += min(ends, 1) if length == 4 else ends  # A straight four is one set of stones.
        near = _straight_four_point(rules, stones, point, 2 * direction)
        threes += max(near, _straight_four_point(rules, stones, point, 2 * direction + 1)) != NO_POINT
    return OVERLINE if longest > 5 else DOUBLE_FOUR if fours > 1 else DOUBLE_THREE if threes > 1 else LEGAL


@kernel
def classify_renju_move(rules: Rules, stones: Stones, point: int) -> int:
    """Judge a black move on an empty point. The board is changed meanwhile, and put back.

    A three counts only if the move that makes it a straight four is itself LEGAL, to any depth. The stack
    is explicit because numba cannot cache a recursive function.
    """
    never_inline()
    stones[point] = BLACK
    status = _classify_rows(rules, stones, point)
    if status != DOUBLE_THREE:
        stones[point] = 0
        return status
    stack = np.empty((3, len(stones)), np.int64)
    points, ways, threes = stack[0], stack[1], stack[2]
    depth, points[0], ways[0], threes[0] = 0, point, 0, 0
    while True:
        if threes[depth] < 2 and ways[depth] < 8:
            gap = _straight_four_point(rules, stones, points[depth], ways[depth])
            ways[depth] += 1
            if gap == NO_POINT:
                continue
            stones[gap] = BLACK
            status = _classify_rows(rules, stones, gap)
            if status == DOUBLE_THREE:
                depth += 1
                points[depth], ways[depth], threes[depth] = gap, 0, 0
                continue
            stones[gap] = 0
        else:
            status = DOUBLE_THREE if threes[depth] == 2 else LEGAL
            stones[points[depth]] = 0
            if depth == 0:
                return status
            depth -= 1
        if status == LEGAL:
            threes[depth] += 1
            ways[depth] += ways[depth] % 2  # One three a direction.


@in_place_kernel
def is_forbidden(rules: Rules, stones: Stones, point: int, colour: int) -> bool:
    return rules.rule == RENJU and colour == BLACK and classify_renju_move(rules, stones, point) > FIVE


@in_place_kernel
def mark_legal(rules: Rules, stones: Stones, colour: int, legal: NDArray[np.float32]) -> int:
    """Write 1 for each legal move and 0 for the others. Returns their number."""
    never_inline()
    count = 0
    for point in range(len(stones)):
        legal[point] = stones[point] == 0
        count += stones[point] == 0
    if rules.rule == RENJU and colour == BLACK:
        for point in range(len(stones)):
            if stones[point] == 0 and is_forbidden(rules, stones, point, colour):
                legal[point] = 0
                count -= 1
    return count


@in_place_kernel
def winning_points(rules: Rules, stones: Stones, colour: int) -> tuple[int, int]:
    """Return whether `colour` would win at once at no point, one or several (0, 1, 2), and one such point."""
    never_inline()
    found = NO_POINT
    for point in range(len(stones)):
        if stones[point] > 0 and stones[point] & 1 == colour:
            count, threat = threats_through(rules, stones, point)
            if count > 1 or (count and found not in (NO_POINT, threat)):
                return 2, threat
            found = max(found, threat)
    return int(found != NO_POINT), found
