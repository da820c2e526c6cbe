"""Exact tactics: wins by continuous fours (VCF), and the only moves that meet a threat to win.

Both assume that the player to move cannot make five at once, and leave the position as they found it.
"""

from typing import Any

import numpy as np

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import (
    Layout,
    Position,
    available_shapes,
    is_forbidden,
    make_move,
    next_point,
    undo_move,
)
from hpcrl.gomoku.board.rules import BLACK, NO_POINT, RENJU, WHITE
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, int64, never_inline

NO_THREAT = -1
QUICK: Any = np.False_  # For `thorough`.
_SCRAMBLE = 0x5851F42D4C957F2D


@in_place_kernel
def _next_four(layout: Layout, position: Position, colour: int, start: int, thorough: bool) -> int:
    """Return a winning four if there is one, or else the next four from `start` on that is worth a try."""
    never_inline()
    tally, available = position.tally[colour], available_shapes(layout, position, colour)
    if not available & lines.FOURS:
        return NO_POINT
    if available_shapes(layout, position, 1 - colour) & lines.FIVES:
        block = next_point(layout, position, 1 - colour, lines.FIVES, lines.FIRST_POINT)
        if start or next_point(layout, position, 1 - colour, lines.FIVES, block + 1) != NO_POINT:
            return NO_POINT
        if tally[block] & lines.FOURS and not is_forbidden(layout, position, block, colour):
            return block
        return NO_POINT
    if available & lines.WINNING_FOURS:
        for point in range(layout.area):
            wins = tally[point] & lines.WINNING_FOURS and position.stones[point] == 0
            if wins and not is_forbidden(layout, position, point, colour):
                return point
    if layout.rule == RENJU and colour == WHITE:
        thorough = True  # Any four may be one that black cannot block.
    point = next_point(layout, position, colour, lines.FOURS, start)
    while point != NO_POINT:
        if (thorough or tally[point] & lines.THREES) and not is_forbidden(layout, position, point, colour):
            return point
        point = next_point(layout, position, colour, lines.FOURS, point + 1)
    return NO_POINT


@in_place_kernel
def find_vcf(layout: Layout, position: Position, colour: int, budget: int, thorough: bool) -> int:
    """Return the first move of a win in which every move is a four, or NO_POINT.

    At most `budget` fours are tried. Unless `thorough`, they are only those that also make a three, which
    finds most wins at a small part of the cost. The stack is explicit because numba cannot cache recursion.
    """
    never_inline()
    sequence, failures = position.sequence, position.failures
    position.attempts += 1
    key, length, start, first = position.attempts * _SCRAMBLE, 0, lines.FIRST_POINT, NO_POINT
    while True:
        known = start == 0 and length > 0 and failures[key & (lines.FAILURES - 1)] == key
        point = NO_POINT if known else _next_four(layout, position, colour, start, thorough)
        if point == NO_POINT:
            if length == 0:
                break
            failures[key & (lines.FAILURES - 1)] = key
            length -= 2
            point, block = int64(sequence[length]), int64(sequence[length + 1])
            undo_move(layout, position, block)
            undo_move(layout, position, point)
            start = point + 1
        else:
            if position.tally[colour, point] & lines.WINNING_FOURS:
                first = int64(sequence[0]) if length else point
                break
            if budget == 0:
                break
            budget -= 1
            make_move(layout, position, point, 2 + colour)
            block = next_point(layout, position, colour, lines.FIVES, lines.FIRST_POINT)
            sequence[length], sequence[length + 1] = point, block
            if is_forbidden(layout, position, block, 1 - colour):
                first, length = int64(sequence[0]), length + 1
                break
            make_move(layout, position, block, 3 - colour)
            length, start = length + 2, 0
        key ^= layout.keys[colour, point] ^ layout.keys[1 - colour, block]
    for place in range(length):
        undo_move(layout, position, int64(sequence[place]))
    return first


@in_place_kernel
def find_win(layout: Layout, position: Position, colour: int, budget: int) -> int:
    """Return a VCF's first move. It looks quickly first, so a win that a quick look promised is found."""
    first = NO_POINT
    for attempt in range(2):
        if first == NO_POINT:
            first = find_vcf(layout, position, colour, budget, attempt == 1)
    return first


@in_place_kernel
def mark_defences(layout: Layout, position: Position, colour: int, allowed: Floats) -> int:
    """If the opponent is about to make a winning four, write 1 for each move that stops it or is a four.

    Every other move loses. Returns their number, or NO_THREAT with `allowed` untouched.
    """
    never_inline()
    other, threats = 1 - colour, 0
    if not available_shapes(layout, position, other) & lines.WINNING_FOURS:
        return NO_THREAT
    shape, shape_tally = layout.shape[other], layout.shape_tally
    for threat in range(layout.area):
        tally = position.tally[other, threat]
        if not tally & lines.WINNING_FOURS or position.stones[threat]:
            continue
        # A distant stone can change whether two threes are forbidden, so they prove nothing.
        doubtful = layout.rule == RENJU and other == BLACK and tally & lines.DOUBLE_THREES != 0
        if doubtful or is_forbidden(layout, position, threat, other):
            continue
        if threats == 0:
            for point in range(layout.area):
                allowed[point] = 0
        threats += 1
        allowed[threat] += 1
        for link in range(layout.links[threat]):
            point, direction = layout.line[threat, link] >> 2, layout.line[threat, link] & 3
            if position.stones[point] == 0:
                code = int64(position.codes[other, 4 * threat + int64(direction)])
                left = (
                    tally - shape_tally[shape[code]] + shape_tally[shape[code - layout.mirror[threat, link]]]
                )
                allowed[point] += left & lines.WINNING_FOURS == 0
    if threats == 0:
        return NO_THREAT
    count = 0
    for point in range(layout.area):
        helps = allowed[point] == threats or position.tally[colour, point] & lines.FOURS != 0
        helps = helps and position.stones[point] == 0 and not is_forbidden(layout, position, point, colour)
        allowed[point] = helps
        count += helps
    return count
