"""The state of one game, and what a command and a tick do to it.

Each side keeps its positions in its own frame, so one piece of code serves both and neither is favoured.
"""

from typing import Any

import numpy as np

from hpcrl.runtime.kernels import kernel

SIZE = 20
EDGE = SIZE - 1  # EDGE - x turns a coordinate into the other side's frame.
TICK_LIMIT = 6000
SLOTS, FIRST_WORKER, FIRST_TROOP = 16, 2, 6

# Kinds of unit. The two buildings also stand in the slots of these numbers.
BASE, BARRACKS, WORKER, MELEE, RANGED = range(5)
COST = np.array([0, 150, 50, 100, 100])
FULL_HP = np.array([500, 200, 40, 160, 60])
DAMAGE = np.array([10, 0, 3, 15, 10])
RANGE = np.array([4, 0, 1, 1, 4])
STEP_TICKS = np.array([0, 0, 5, 5, 3])
SIGHT = np.array([5, 3, 3, 4, 5])

# Commands. The last four are also the stances of troops.
IDLE, MAKE_WORKER, MAKE_BARRACKS, MAKE_MELEE, MAKE_RANGED = range(5)
ATTACK, ATTACK_IN_RANGE, HIT_AND_RUN, DEFEND = range(5, 9)
COMMANDS = 9

JOB_TICKS, STRIKE_TICKS, MINING_TICKS, MINING_GOLD = 50, 10, 20, 5
MINE_DX, SITE_DY = 3, 2  # From the base.
HOME_RADIUS, RETREAT_DISTANCE = 5, 2
AT_BASE, AT_SITE = 0, 1

_PER_UNIT = ("kind", "x", "y", "hp", "timer", "stance", "next_x", "next_y", "wounds")
GAME = np.dtype(
    [
        *((name, np.int32, (2, SLOTS)) for name in _PER_UNIT),  # By side and slot; hp 0 is a free slot.
        ("job_kind", np.int32, (2, 2)),  # By side and place.
        ("job_ticks", np.int32, (2, 2)),
        ("gold", np.int32, (2,)),
        ("tick", np.int32),
        ("opponent", np.int32),
        ("curriculum", np.float64),  # The most decisions that a script plays for the learner at the start.
        ("random", np.uint64),
    ]
)
Game = Any  # One record of an array of GAME.


@kernel
def is_over(game: Game) -> bool:
    return game.hp[0, BASE] == 0 or game.hp[1, BASE] == 0 or game.tick >= TICK_LIMIT


@kernel
def outcome(game: Game) -> int:
    """Return 1 if side 0 has won, -1 if it has lost, and otherwise 0."""
    return int(game.hp[1, BASE] == 0) - int(game.hp[0, BASE] == 0)


@kernel
def distance(game: Game, side: int, own: int, enemy: int) -> int:
    dx = game.x[side, own] + game.x[1 - side, enemy] - EDGE
    dy = game.y[side, own] + game.y[1 - side, enemy] - EDGE
    return max(abs(dx), abs(dy))


@kernel
def count_living(game: Game, side: int, first: int, end: int) -> int:
    count = 0
    for slot in range(first, end):
        count += game.hp[side, slot] > 0
    return count


@kernel
def free_slot(game: Game, side: int, kind: int) -> int:
    """Return the lowest free slot for a kind of unit, or -1."""
    first, end = FIRST_TROOP, SLOTS
    if kind == WORKER:
        first, end = FIRST_WORKER, FIRST_TROOP
    elif kind < WORKER:
        first, end = kind, kind + 1
    for slot in range(first, end):
        if game.hp[side, slot] == 0:
            return slot
    return -1


@kernel
def spawn(game: Game, side: int, kind: int, x: int, y: int) -> None:
    slot = free_slot(game, side, kind)
    game.kind[side, slot], game.hp[side, slot] = kind, FULL_HP[kind]
    game.x[side, slot] = game.next_x[side, slot] = x
    game.y[side, slot] = game.next_y[side, slot] = y
    game.timer[side, slot], game.stance[side, slot] = 0, DEFEND


@kernel
def can_start(game: Game, side: int, kind: int) -> bool:
    place = AT_BASE if kind == WORKER else AT_SITE
    if game.job_ticks[side, place] or game.gold[side] < COST[kind] or free_slot(game, side, kind) < 0:
        return False
    if kind == BARRACKS:
        return count_living(game, side, FIRST_WORKER, FIRST_TROOP) > 0
    return kind == WORKER or game.hp[side, BARRACKS] > 0


@kernel
def obey(game: Game, side: int, command: int) -> None:
    """Carry out a command. An impossible one does nothing."""
    if command >= ATTACK:
        game.stance[side, FIRST_TROOP:] = command
    elif command != IDLE:
        kind = (BASE, WORKER, BARRACKS, MELEE, RANGED)[command]
        if can_start(game, side, kind):
            place = AT_BASE if kind == WORKER else AT_SITE
            game.gold[side] -= COST[kind]
            game.job_kind[side, place], game.job_ticks[side, place] = kind, JOB_TICKS


@kernel
def tick(game: Game) -> None:
    """Let the units choose, apply their moves and damage together, and count the jobs down."""
    for side in range(2):
        for slot in range(SLOTS):
            if game.hp[side, slot] and slot != BARRACKS:
                if game.timer[side, slot] > 1:
                    game.timer[side, slot] -= 1
                else:
                    game.timer[side, slot] = _act(game, side, slot)
    for side in range(2):
        for slot in range(SLOTS):
            game.x[side, slot], game.y[side, slot] = game.next_x[side, slot], game.next_y[side, slot]
            game.hp[side, slot] = max(0, game.hp[side, slot] - game.wounds[side, slot])
            game.wounds[side, slot] = 0
    for side in range(2):
        if game.hp[side, BARRACKS] == 0 and game.job_kind[side, AT_SITE] != BARRACKS:
            game.job_ticks[side, AT_SITE] = 0
        for place in (AT_BASE, AT_SITE):
            if game.job_ticks[side, place]:
                game.job_ticks[side, place] -= 1
                if game.job_ticks[side, place] == 0:
                    y = game.y[side, BASE] + SITE_DY * place
                    spawn(game, side, game.job_kind[side, place], game.x[side, BASE], y)
    game.tick += 1


@kernel
def _act(game: Game, side: int, slot: int) -> int:
    """Note the unit's move or strike, and return the ticks until it acts again."""
    kind, stance, other = game.kind[side, slot], game.stance[side, slot], 1 - side
    home_x, home_y = game.x[side, BASE], game.y[side, BASE]
    target = _target(game, side, slot)
    if target >= 0:
        gap = distance(game, side, slot, target)
        kites = kind == RANGED and stance == HIT_AND_RUN and game.kind[other, target] == MELEE
        at_home = game.x[side, slot] == home_x and game.y[side, slot] == home_y
        if kites and gap <= RETREAT_DISTANCE and not at_home:
            _step(game, side, slot, home_x, home_y)
        elif gap <= RANGE[kind]:
            game.wounds[other, target] += DAMAGE[kind]
            return STRIKE_TICKS
        else:
            _step(game, side, slot, EDGE - game.x[other, target], EDGE - game.y[other, target])
    elif kind == WORKER:
        if game.x[side, slot] == home_x + MINE_DX and game.y[side, slot] == home_y:
            game.gold[side] += MINING_GOLD
            return MINING_TICKS
        _step(game, side, slot, home_x + MINE_DX, home_y)
    elif kind != BASE and stance == DEFEND:
        _step(game, side, slot, home_x, home_y)
    elif kind != BASE and stance != ATTACK_IN_RANGE:
        _step(game, side, slot, EDGE - game.x[other, BASE], EDGE - game.y[other, BASE])
    return STEP_TICKS[kind]


@kernel
def _step(game: Game, side: int, slot: int, x: int, y: int) -> None:
    game.next_x[side, slot] += np.sign(x - game.x[side, slot])
    game.next_y[side, slot] += np.sign(y - game.y[side, slot])


@kernel
def _target(game: Game, side: int, slot: int) -> int:
    """Return the slot of the nearest candidate, mobile units before buildings, or -1."""
    kind, stance = game.kind[side, slot], game.stance[side, slot]
    target, least = -1, 2 * SIZE
    for enemy in range(SLOTS):
        if game.hp[1 - side, enemy] == 0:
            continue
        gap = distance(game, side, slot, enemy)
        order = gap + SIZE * (enemy < FIRST_WORKER)
        if order >= least:
            continue
        if kind < MELEE:
            candidate = gap <= RANGE[kind]
        elif stance == ATTACK:
            candidate = gap <= SIGHT[kind]
        elif stance == DEFEND:
            candidate = gap <= RANGE[kind] or distance(game, side, BASE, enemy) <= HOME_RADIUS
        else:
            candidate = _is_visible(game, side, enemy)
        if candidate:
            target, least = enemy, order
    return target


@kernel
def _is_visible(game: Game, side: int, enemy: int) -> bool:
    for slot in range(SLOTS):
        if game.hp[side, slot] and distance(game, side, slot, enemy) <= SIGHT[game.kind[side, slot]]:
            return True
    return False
