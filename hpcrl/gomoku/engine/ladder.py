"""The monitor's opponents, from rollout MCTS up to the classical engine, and their ratings."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpcrl.alphazero.match import Player, Tally
from hpcrl.gomoku.config import Monitor
from hpcrl.gomoku.engine.players import ClassicalPlayer, RolloutPlayer

FIRST_NODES, NODES_FACTOR = 100, 4
CLIMBING_SCORE = 0.75  # Against the classical engine, which no network sweeps from lopsided openings.

# Elo by playouts or nodes, from tests/benchmarks/gomoku_ladder.py, on 11x11 freestyle.
RATINGS = {
    "rollout": {200: -1470, 1600: -1040},
    "classical": {1: -160, 100: 0, 800: 110, 6400: 240},
}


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

    def after(self, tally: Tally, ladder: Monitor, *, has_classical: bool) -> "Level":
        """Return the next opponent: this one again, unless it is beaten and there is one above it."""
        if self.kind == "classical":
            nodes = max(self.effort, min(ladder.max_nodes, NODES_FACTOR * self.effort))
            return Level("classical", nodes) if tally.score >= CLIMBING_SCORE else self
        if not tally.is_sweep:
            return self
        if self.effort < ladder.max_playouts:
            return Level("rollout", min(ladder.max_playouts, self.effort + (ladder.increase or self.effort)))
        if has_classical and ladder.max_nodes:
            return Level("classical", min(FIRST_NODES, ladder.max_nodes))
        return self
