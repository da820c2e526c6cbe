"""The monitor's opponents, from rollout MCTS up to the classical engine, and their ratings."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpcrl.gomoku.config import Monitor
from hpcrl.gomoku.engine.players import ClassicalPlayer, Player, RolloutPlayer
from hpcrl.gomoku.match import Tally
from hpcrl.rl.statistics import elo, wilson_interval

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

    def __str__(self) -> str:
        return f"{self.effort:,} {'playouts' if self.kind == 'rollout' else 'nodes'}"

    @property
    def rating(self) -> float:
        """Interpolated in the logarithm of the effort, and continued at the mean slope past either end."""
        efforts, ratings = np.log(list(RATINGS[self.kind])), list(RATINGS[self.kind].values())
        slope, effort = (ratings[-1] - ratings[0]) / (efforts[-1] - efforts[0]), np.log(self.effort)
        return float(
            np.interp(effort, efforts, ratings) + slope * (effort - np.clip(effort, *efforts[[0, -1]]))
        )

    def performance(self, tally: Tally) -> tuple[float, float, float]:
        """Return the Elo that a result against this rung shows, and the ends of its 95% interval.

        A sweep would put them at infinity, so a score counts as at least a quarter of a game from either end.
        """
        scores = tally.score, *wilson_interval(tally.score * tally.games, tally.games)
        margins = 0.25 / tally.games, 0.025 / tally.games, 0.025 / tally.games
        middle, low, high = (
            self.rating + elo(min(max(score, margin), 1 - margin))
            for score, margin in zip(scores, margins, strict=True)
        )
        return middle, low, high

    def after(self, tally: Tally, ladder: Monitor, *, has_classical: bool) -> "Level":
        """Return the next opponent: this one again, unless it is beaten and there is one above it."""
        if self.kind == "classical":
            nodes = max(self.effort, min(ladder.max_nodes, NODES_FACTOR * self.effort))
            return Level("classical", nodes) if tally.score >= CLIMBING_SCORE else self
        if not tally.is_sweep:
            return self
        if self.effort < ladder.max_playouts:
            return Level("rollout", min(ladder.max_playouts, self.effort + (ladder.increase or self.effort)))
        return (
            Level("classical", min(FIRST_NODES, ladder.max_nodes))
            if has_classical and ladder.max_nodes
            else self
        )
