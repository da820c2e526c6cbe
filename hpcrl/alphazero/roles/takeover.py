"""The evaluator's test of a network that has grown: is it stronger than the playing one, for its cost?

The larger network gets fewer simulations, in proportion to its cost. Until it passes, best.h5 is the smaller
one, and checkpoints hold both. Training both more than doubles the cost of an update, so the trainer drops a
larger network that takes too long to pass.
"""

from typing import Any

from hpcrl.alphazero import gate, sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Game
from hpcrl.alphazero.match import SearchPlayer
from hpcrl.alphazero.roles.match_runner import MatchRunner
from hpcrl.alphazero.roles.messages import Candidate, Challenger, Takeover
from hpcrl.alphazero.scores import Tally
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import Loop

ROUNDS = 8  # Of gate.pairs openings, in one match.


class TakeoverTest:
    """Plays the newest challenger against the playing network, with less search, and pools the matches."""

    def __init__(self, job: Job, game: Game, config: AlphaZeroConfig) -> None:
        self._job, self._cost, self._simulations = (
            job,
            game.networks.cost,
            sizes.simulations(config.search, 0),
        )
        self._matches = MatchRunner(job, game, config, config.gate.effort, "takeover")
        self._challenger: Challenger | None = None
        self._playing: Candidate | None = None
        self._pooled: list[gate.Openings] = []
        self._trial = 0  # The `first_update` of the challengers that played those.
        self._gate, self._games = config.gate, 2 * ROUNDS * config.gate.pairs
        self._players: list[SearchPlayer] = []

    def has_work(self, newest: Candidate) -> bool:
        may_work = self._matches.may_work()
        if may_work and not self._challenger and (offer := self._job.newest(Challenger)):
            self._challenger, self._playing = offer, newest
            if offer.first_update != self._trial:
                self._pooled, self._trial = [], offer.first_update
        if self._challenger and self._cost(self._challenger) <= self._cost(newest):
            self._drop_challenger()  # One has taken over since.
        return may_work and self._challenger is not None

    def advance(self) -> Loop:
        job, matches, challenger, playing = self._job, self._matches, self._challenger, self._playing
        assert challenger and playing
        if not self._players:
            share = self._cost(playing) / self._cost(challenger)
            self._players = [
                matches.player(challenger, max(1, round(share * self._simulations))),
                matches.player(playing, self._simulations),
            ]
        if not matches.match:
            matches.begin(self._players[1], self._games)
        yield from matches.advance(*self._players)
        if match := matches.take_finished():
            self._pooled.append(gate.Openings.of(match.results()))
            score = Tally.of(match.results()).score
            job.metrics.record(**{"gate/larger_score": score})
            if gate.has_taken_over(self._pooled, self._gate):
                job.metrics.record(**{"gate/passing_score": score})  # The next match may end in the same row.
                job.publish(Takeover(challenger.updates), to=["trainer"])
            self._drop_challenger()

    def state(self) -> dict[str, Any]:
        return {
            "challenger": self._challenger and vars(self._challenger),
            "playing": self._playing and vars(self._playing),
            "pooled": self._pooled,
            "trial": self._trial,
            "matches": self._matches.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if state["challenger"]:
            self._challenger, self._playing = Challenger(**state["challenger"]), Candidate(**state["playing"])
        self._pooled, self._trial = [gate.Openings(*openings) for openings in state["pooled"]], state["trial"]
        self._matches.restore(state["matches"])

    def _drop_challenger(self) -> None:
        self._challenger = self._playing = self._matches.match = None
        self._players = []
