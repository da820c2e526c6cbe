"""What the evaluator and the monitor share: a match that is played in turns, within a share of the work."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Game
from hpcrl.alphazero.match import Match, Player, SearchPlayer
from hpcrl.alphazero.openings import balanced_openings
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import Loop, Steps

SAVED_UP_STEPS = 20_000  # Work left undone is kept for this long, so that it never comes as a long burst.


class MatchRunner:
    """Plays one match at a time. Its work is earned by self-play's moves, so no clock enters a run."""

    def __init__(self, job: Job, game: Game, config: AlphaZeroConfig, effort: float, name: str = "") -> None:
        self._job, self._game, self._rng = job, game, job.random_stream(name)
        self._earned_per_step = effort * sizes.simulations(config.search, 0)
        self._credit, self._steps_seen = 0.0, job.counters.steps
        self.match: Match | None = None

    def player(self, snapshot: Snapshot, simulations: int | None) -> SearchPlayer:
        network = self._game.networks.inference(snapshot, self._job.device, self._job.threads)
        return SearchPlayer(
            network, lambda games, rng: self._game.search(len(games), rng, simulations=simulations)
        )

    def may_work(self) -> bool:
        """Add what self-play has earned since the last call, and tell whether any is left."""
        earned = self._earned_per_step * (self._job.counters.steps - self._steps_seen)
        self._credit = min(self._credit + earned, self._earned_per_step * SAVED_UP_STEPS)
        self._steps_seen = self._job.counters.steps
        return self._credit > 0

    def clear_debt(self) -> None:
        """Let the work so far cost nothing."""
        self._credit = max(0.0, self._credit)

    def begin(self, first: SearchPlayer, games: int) -> None:
        """Set up a match, from openings that the first player's network holds to be balanced."""
        self.match = self._new_match(first, games, self._rng)

    def play_whole_match(
        self,
        first: SearchPlayer,
        second: Player,
        games: int,
        rng: np.random.Generator,
        give_up: Callable[[], bool],
    ) -> Steps[Match | None]:
        """Play a whole match that leaves the state as it is. Returns None if given up."""
        match = self._new_match(first, games, rng)
        while not match.over:
            for _ in match.advance(first, second, rng):
                if give_up():
                    return None
                yield None
        return match

    def advance(self, first: Player, second: Player) -> Loop:
        assert self.match
        before = first.work + second.work
        for _ in self.match.advance(first, second, self._rng):
            if self._job.stopping:
                break
            if not self._job.alone:  # A checkpoint in the middle of a search could not resume exactly.
                yield None
        self._credit -= first.work + second.work - before

    def take_finished(self) -> Match | None:
        """Return the match once it is over, and clear it."""
        if not self.match or not self.match.over:
            return None
        match, self.match = self.match, None
        return match

    def state(self) -> dict[str, Any]:
        return {
            "credit": self._credit,
            "steps_seen": self._steps_seen,
            "rng": self._rng.bit_generator.state,
            "moves": self.match.moves if self.match else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._credit, self._steps_seen = state["credit"], state["steps_seen"]
        self._rng.bit_generator.state = state["rng"]
        self.match = Match(map(self._game.new_state, state["moves"])) if state["moves"] else None

    def _new_match(self, first: SearchPlayer, games: int, rng: np.random.Generator) -> Match:
        openings = balanced_openings(self._game, first.network, math.ceil(games / 2), rng)
        match = Match.from_openings(self._game.new_state, openings)
        del match.games[games:]
        return match
