"""A classical engine: line shapes, alpha-beta by iterative deepening, and wins by continuous fours.

The whole search lives in records, so that it can stop after any number of nodes and go on. Only the most
promising moves are tried at each node. A forced reply costs no depth.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from hpcrl.gomoku.board.rules import NO_POINT, Stones
from hpcrl.gomoku.search.solver import NO_THREAT, QUICK, find_vcf, find_win, mark_defences
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import int64, kernel, never_inline

WIN = 10**7
DECIDED = WIN - 1000
MOST_MOVES, MOST_DEPTH, FRAMES = 32, 40, lines.MOST_POINTS + 1
NODE_VCF_BUDGET = int64(16)
EXACT, LOWER_BOUND, UPPER_BOUND = 0, 1, 2

FRAME = np.dtype(
    [
        *((name, "i8") for name in ("key", "depth", "original_alpha", "alpha", "beta", "best", "best_move")),
        *((name, "i8") for name in ("count", "cursor")),
        ("full_window", "?"),  # The move at the cursor gets the whole window, and not a scout's.
        ("moves", "i8", MOST_MOVES),
        ("priority", "i8", MOST_MOVES),
    ],
    align=True,
)
SEARCH = np.dtype(
    [
        *((name, "i8") for name in ("colour", "ply", "nodes")),
        ("depth", "i8"),  # Of the last finished iteration.
        *((name, "i8") for name in ("move", "score")),
        ("over", "?"),
        ("allowed", "f4", lines.MOST_POINTS),
    ],
    align=True,
)
ENTRY = np.dtype([("key", "i8"), ("score", "i4"), ("move", "i2"), ("depth", "i1"), ("bound", "i1")])

Records = NDArray[Any]


@kernel
def _evaluate(layout: Layout, position: Position, colour: int) -> int:
    """Return the sum of the points' squared strengths, which rewards shapes that cross."""
    never_inline()
    tally, stones, total = position.tally[colour], position.stones, 0
    for point in range(layout.area):
        strength = tally[point] & lines.STRENGTH & -int64(stones[point] == 0)
        total += strength * strength
    return total


@kernel
def _list_moves(
    layout: Layout, position: Position, colour: int, frame: Any, allowed: Floats, restricted: bool, width: int
) -> None:
    """Keep the `width` most promising moves, for attack and defence together, after `frame.best_move`."""
    never_inline()
    moves, priorities, count = frame.moves, frame.priority, 0
    for point in range(layout.area):
        if position.stones[point] or (restricted and not allowed[point]):
            continue
        own = position.tally[colour, point] & lines.STRENGTH
        theirs = position.tally[1 - colour, point] & lines.STRENGTH
        priority = WIN if point == frame.best_move else 3 * own * own + 2 * theirs * theirs
        if (count == width and priority <= priorities[count - 1]) or is_forbidden(
            layout, position, point, colour
        ):
            continue
        count = min(count + 1, width)
        place = count - 1
        while place and priorities[place - 1] < priority:
            moves[place], priorities[place] = moves[place - 1], priorities[place - 1]
            place -= 1
        moves[place], priorities[place] = point, priority
    frame.count = count


@kernel
def _enter_node(layout: Layout, position: Position, search: Any, frame: Any, table: Records) -> None:
    """Give a frame its moves, or else none and its score as `best`."""
    never_inline()
    colour, win = (search.colour + search.ply) & 1, WIN - search.ply
    frame.count, frame.cursor, frame.full_window, frame.original_alpha = 0, 0, True, frame.alpha
    frame.best, frame.best_move = -win, NO_POINT
    if available_shapes(layout, position, 1 - colour) & lines.FIVES:
        block = next_point(layout, position, 1 - colour, lines.FIVES, lines.FIRST_POINT)
        is_only = next_point(layout, position, 1 - colour, lines.FIVES, block + 1) == NO_POINT
        if is_only and not is_forbidden(layout, position, block, colour):
            frame.moves[0], frame.count = block, 1
        return
    entry = table[frame.key & (len(table) - 1)]
    if frame.depth > 0 and entry.key == frame.key:
        frame.best_move = entry.move
        too_good, too_bad = entry.score >= frame.beta, entry.score <= frame.alpha
        settles = entry.bound == EXACT or (too_good if entry.bound == LOWER_BOUND else too_bad)
        if search.ply and entry.depth >= frame.depth and settles:
            frame.best = entry.score
            return
    if search.ply and find_vcf(layout, position, colour, NODE_VCF_BUDGET, QUICK) != NO_POINT:
        frame.best = win - 2
        return
    defences = mark_defences(layout, position, colour, search.allowed)
    if defences == 0:
        frame.best = 4 - win
    elif frame.depth < 0 or (frame.depth == 0 and defences == NO_THREAT):
        own, theirs = _evaluate(layout, position, colour), _evaluate(layout, position, 1 - colour)
        frame.best = own + own // 4 - theirs  # Shapes are worth more to the player who moves next.
    else:
        width = min(MOST_MOVES, 8 + 2 * frame.depth) if search.ply else MOST_MOVES
        _list_moves(layout, position, colour, frame, search.allowed, defences != NO_THREAT, width)
        frame.best = -WIN if frame.count else 0


@kernel
def start(
    layouts: Records, positions: Records, searches: Records, frames: Records, table: Records, stones: Stones,
    colour: int, vcf_budget: int,
) -> None:  # fmt: skip
    """Start on a position with an empty point. From here on `search.move` is always one to play."""
    layout, position, search, root = layouts[0], positions[0], searches[0], frames[0]
    lines.set_position(layout, position, stones)
    search.colour, search.ply, search.nodes, search.depth = colour, 0, 0, 0
    search.move, search.score, search.over = (
        next_point(layout, position, colour, lines.FIVES, lines.FIRST_POINT),
        WIN,
        True,
    )
    if search.move == NO_POINT:
        search.move = find_win(layout, position, colour, vcf_budget)
    if search.move != NO_POINT:
        return
    root.key, root.depth, root.alpha, root.beta = 1, 1, -WIN, WIN
    _enter_node(layout, position, search, root, table)
    search.score, search.over = 0 if root.count else root.best, root.count < 2
    if not root.count:  # It is lost, but the opponent has yet to show how.
        _list_moves(layout, position, colour, root, search.allowed, False, 1)
    search.move = root.moves[0] if root.count else int64(np.argmax(stones == 0))


@kernel
def resume(
    layouts: Records, positions: Records, searches: Records, frames: Records, table: Records, nodes: int
) -> None:
    """Search until `nodes` have been opened in all, or nothing more can be learned."""
    layout, position, search = layouts[0], positions[0], searches[0]
    while not search.over:
        frame, colour = frames[search.ply], (search.colour + search.ply) & 1
        if frame.cursor < frame.count and frame.best < frame.beta:
            if search.nodes >= nodes:
                return
            move, child = frame.moves[frame.cursor], frames[search.ply + 1]
            make_move(layout, position, move, 2 + colour)
            child.key, child.depth = frame.key ^ layout.keys[colour, move], frame.depth - (frame.count > 1)
            child.alpha, child.beta = -frame.beta if frame.full_window else -frame.alpha - 1, -frame.alpha
            search.ply += 1
            search.nodes += 1
            _enter_node(layout, position, search, child, table)
            continue
        if frame.count > 1 and frame.depth > 0:
            entry = table[frame.key & (len(table) - 1)]
            entry.key, entry.score, entry.move = frame.key, frame.best, frame.best_move
            entry.depth, entry.bound = frame.depth, EXACT
            if frame.best >= frame.beta:
                entry.bound = LOWER_BOUND
            elif frame.best <= frame.original_alpha:
                entry.bound = UPPER_BOUND
        if search.ply == 0:
            search.depth += 1
            search.over = abs(frame.best) > DECIDED or search.depth == MOST_DEPTH
            if not search.over:
                frame.depth, frame.alpha = search.depth + 1, -WIN
                _enter_node(layout, position, search, frame, table)
            continue
        search.ply -= 1
        score, parent = -frame.best, frames[search.ply]
        move = parent.moves[parent.cursor]
        undo_move(layout, position, move)
        parent.full_window = not parent.full_window and parent.alpha < score < parent.beta
        if parent.full_window:
            continue
        parent.cursor += 1
        if score > parent.best:
            parent.best, parent.best_move, parent.alpha = score, move, max(parent.alpha, score)
            if search.ply == 0:
                search.move, search.score = move, score
