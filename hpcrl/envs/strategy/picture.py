"""A game as an RGB picture for people. It shows both sides, and shades what the learner cannot see."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.strategy import observation, rules
from hpcrl.envs.strategy.rules import Game

CELL = 24  # Pixels.
GRASS, FOG, GOLD, TROUGH = (206, 222, 190), (128, 140, 128), (232, 184, 40), (40, 40, 40)
HEALTH, CLOCK = (60, 220, 90), (220, 220, 220)
SIDE_COLOURS = (30, 90, 210), (205, 45, 45)
FULL_GOLD_BAR = 510  # Where the observation's gold plane is full too.

Picture = NDArray[np.uint8]


def draw(game: Game) -> Picture:
    """Return the map, over bars for the learner's gold and for the clock."""
    planes = np.zeros(observation.SHAPE, np.uint8)
    observation.observe(game, 0, planes)
    ground = np.where(planes[observation.VISIBLE, :, :, None], GRASS, FOG).astype(np.uint8)
    board = ground.repeat(CELL, 0).repeat(CELL, 1)
    board[::CELL] -= 10
    board[:, ::CELL] -= 10
    units: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for side in range(2):
        x, y = _in_learners_frame(side, game["x"][side, 0] + rules.MINE_DX, game["y"][side, 0])
        board[y * CELL : (y + 1) * CELL, x * CELL : (x + 1) * CELL] = GOLD
        for slot in np.flatnonzero(game["hp"][side]).tolist():
            units[_in_learners_frame(side, game["x"][side, slot], game["y"][side, slot])].append((side, slot))
    for (x, y), crowd in units.items():
        across = int(np.ceil(np.sqrt(len(crowd))))
        size = CELL // across
        for place, (side, slot) in enumerate(crowd):
            top, left = y * CELL + place // across * size, x * CELL + place % across * size
            patch, kind = board[top : top + size, left : left + size], game["kind"][side, slot]
            patch[_shape(kind, size)] = SIDE_COLOURS[side]
            _bar(patch[: max(1, size // 8), 1:], game["hp"][side, slot] / rules.FULL_HP[kind], HEALTH)
    bars = np.zeros((CELL * 2 // 3, *board.shape[1:]), np.uint8)
    _bar(bars[1 : CELL // 3], game["gold"][0] / FULL_GOLD_BAR, GOLD)
    _bar(bars[CELL // 3 + 1 :], game["tick"] / rules.TICK_LIMIT, CLOCK)
    return np.concatenate([board, bars])


def _in_learners_frame(side: int, x: int, y: int) -> tuple[int, int]:
    return (rules.EDGE - x, rules.EDGE - y) if side else (x, y)


def _shape(kind: int, size: int) -> NDArray[Any]:
    """Return a square for a base, a frame for a barracks, then a dot, a disc and a triangle."""
    y, x = (np.indices((size, size)) + 0.5) * 2 / size - 1
    square, disc = np.maximum(abs(x), abs(y)), np.hypot(x, y)
    triangle = (abs(x) < (y + 0.8) / 2) & (y < 0.85)
    return (square < 0.9, (square < 0.9) & (square > 0.5), disc < 0.5, disc < 0.85, triangle)[kind]


def _bar(area: Picture, fraction: float, colour: tuple[int, int, int]) -> None:
    area[:] = TROUGH
    area[:, : round(fraction * area.shape[1])] = colour
