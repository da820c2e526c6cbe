"""What one side sees of a game, as planes of bytes in its own frame."""

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.strategy.rules import DEFEND, EDGE, FIRST_TROOP, SIGHT, SIZE, SLOTS, TICK_LIMIT, Game
from hpcrl.runtime.kernels import kernel

OWN_UNITS, ENEMY_UNITS = 0, 5  # Five planes each, by kind.
OWN_HP, ENEMY_HP, VISIBLE, ADVANCING, GOLD, CLOCK = range(10, 16)
SHAPE = (16, SIZE, SIZE)  # Plane, y, x.
PER_UNIT = 25


@kernel
def observe(game: Game, side: int, planes: NDArray[np.uint8]) -> None:
    """Draw on planes that are all zero."""
    for slot in range(SLOTS):
        if game.hp[side, slot]:
            x, y, kind = game.x[side, slot], game.y[side, slot], game.kind[side, slot]
            for row in range(max(0, y - SIGHT[kind]), min(SIZE, y + SIGHT[kind] + 1)):
                planes[VISIBLE, row, max(0, x - SIGHT[kind]) : x + SIGHT[kind] + 1] = 255
            planes[OWN_UNITS + kind, y, x] += PER_UNIT
            planes[OWN_HP, y, x] = _hp_in_cell(game, side, slot)
            if slot >= FIRST_TROOP and game.stance[side, slot] != DEFEND:
                planes[ADVANCING, y, x] += PER_UNIT
    other = 1 - side
    for slot in range(SLOTS):
        x, y = EDGE - game.x[other, slot], EDGE - game.y[other, slot]
        if game.hp[other, slot] and planes[VISIBLE, y, x]:
            planes[ENEMY_UNITS + game.kind[other, slot], y, x] += PER_UNIT
            planes[ENEMY_HP, y, x] = _hp_in_cell(game, other, slot)
    planes[GOLD] = min(255, game.gold[side] // 2)
    planes[CLOCK] = 255 * game.tick // TICK_LIMIT


@kernel
def _hp_in_cell(game: Game, side: int, slot: int) -> int:
    total = 0
    for unit in range(SLOTS):
        if game.x[side, unit] == game.x[side, slot] and game.y[side, unit] == game.y[side, slot]:
            total += game.hp[side, unit]
    return min(255, total // 4)
