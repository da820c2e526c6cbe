"""The opponents of the monitor and of `eval`, from rollout MCTS up to the classical engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpcrl.alphazero.commands.ladder import Rung, with_handicaps
from hpcrl.alphazero.match import CLIMBING_SCORE, Player
from hpcrl.alphazero.scores import Tally
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import are_exact
from hpcrl.gomoku.config import Monitor
from hpcrl.gomoku.engine.players import ClassicalPlayer, RolloutPlayer

FIRST_NODES, NODES_FACTOR = 100, 4

# Elo by playouts or nodes, from tests/benchmarks/gomoku_ladder.py, on 11x11 freestyle.
RATINGS = {
    "rollout": {200: -1710, 1600: -1070},
    "classical": {1: -190, 100: 0, 800: 110, 6400: 220},
}
HANDICAPS = {"rollout": (1 / 8, 1 / 4, 1 / 2, 3 / 4), "classical": (1 / 16, 1 / 8)}  # By the top opponent.
RANDOM_RATING = -2800  # So that a handicap of 1/16 is worth 200, about what it costs a trained model.


@dataclass(frozen=True)
class Level:
    kind: Literal["rollout", "classical"]
    effort: int  # Playouts or nodes a move.

    def player(self) -> Player:
        return RolloutPlayer(self.effort) if self.kind == "rollout" else ClassicalPlayer(nodes=self.effort)

    def metrics(self) -> dict[str, int]:
        return {self._unit: self.effort}

    def __str__(self) -> str:
        return f"{self.effort:,} {self._unit}"

    @property
    def _unit(self) -> str:
        return "playouts" if self.kind == "rollout" else "nodes"

    @property
    def rating(self) -> float:
        """Interpolated in the logarithm of the effort, and continued at the mean slope past either end."""
        efforts, ratings = np.log(list(RATINGS[self.kind])), list(RATINGS[self.kind].values())
        slope, effort = (ratings[-1] - ratings[0]) / (efforts[-1] - efforts[0]), np.log(self.effort)
        beyond = effort - np.clip(effort, efforts[0], efforts[-1])
        return float(np.interp(effort, efforts, ratings) + slope * beyond)


class MonitorLadder:
    """Gomoku's `alphazero.game.Ladder`. Without `has_classical` it ends with rollout MCTS."""

    def __init__(self, settings: Monitor, *, has_classical: bool) -> None:
        self._settings, self._has_classical = settings, has_classical

    def first(self) -> Level:
        return Level("rollout", self._settings.playouts)

    def restored(self, fields: Mapping[str, Any]) -> Level:
        return Level(**fields)

    def after(self, level: Level, tally: Tally) -> Level | None:
        settings, effort = self._settings, level.effort
        if tally.score < (CLIMBING_SCORE if level.kind == "classical" else 1):
            return level
        if level.kind == "classical":
            nodes = min(settings.max_nodes, NODES_FACTOR * effort)
            return Level("classical", nodes) if nodes > effort else None
        if effort < settings.max_playouts:
            return Level("rollout", min(settings.max_playouts, effort + (settings.increase or effort)))
        if self._has_classical and settings.max_nodes:
            return Level("classical", min(FIRST_NODES, settings.max_nodes))
        return None


def rungs_for(rules: Rules) -> list[Rung]:
    """Return `eval`'s ladder: the rated opponents that can play by these rules, and then handicaps."""
    kinds = ("rollout", "classical") if are_exact(rules) else ("rollout",)
    rungs = [Rung(f"{kind}:{effort}", rating) for kind in kinds for effort, rating in RATINGS[kind].items()]
    return with_handicaps(rungs, HANDICAPS[kinds[-1]], RANDOM_RATING)
