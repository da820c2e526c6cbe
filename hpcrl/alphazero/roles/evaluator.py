"""The gate: plays the trainer's networks against the champion, and chooses the one for best.h5.

A candidate that `gate` shows to be stronger becomes the champion. If it is shown to be weaker, best.h5 falls
back on the champion until a later network holds its own. A candidate whose test is still open is dropped for
the newest once training has made a quarter more updates. A finished run's last network is tested for up to
`gate.last_seconds`, and is handed over unless it is shown to be weaker.
"""

from typing import Any

from hpcrl.alphazero import gate
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.match import SearchPlayer
from hpcrl.alphazero.model import starting_snapshot, stored_model
from hpcrl.alphazero.roles.match_runner import MatchRunner
from hpcrl.alphazero.roles.messages import Candidate, Champion, Chosen, LastCandidate, LastChoice
from hpcrl.alphazero.roles.takeover import TakeoverTest
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.evaluation.best import BestModel
from hpcrl.runtime import clock, seeds
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop, Steps

HURRIED_SECONDS = 5.0  # For the last match after a signal: SLURM may kill the job 30 s later.


class Evaluator:
    """The champion is the last network to pass the gate. best.h5 is the newest, unless that is weaker."""

    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config, self._game = job, config, load_game(config)
        self._matches = MatchRunner(job, self._game, config, config.gate.effort)
        self._takeover = TakeoverTest(job, self._game, config)
        self._candidate: Candidate | None = None  # The one under test.
        self._results: list[int] = []  # Its games so far.
        self._tested_updates = self._promotions = 0
        self._has_regressed = False
        self._players: list[SearchPlayer] = []
        self._last_choice: Chosen | None = None  # Not saved, so that a stop leaves no trace in the state.
        self._best = BestModel(job, {})
        if saved := job.saved():
            self._restore(saved[0])
        else:
            first = starting_snapshot(self._game, config.run)
            self._champion, self._newest = Champion(**vars(first)), Candidate(**vars(first))

    def run(self) -> Loop:
        job, matches = self._job, self._matches
        self._write_best()
        if not job.resumes_exactly:
            self._announce_champion()
            self._announce_choice()
        while not job.stopping:
            if offer := job.newest(Candidate):
                self._newest = offer
                self._announce_choice()
            if self._takeover.has_work(self._newest):
                yield from self._takeover.advance()
                yield None
                continue
            if not matches.may_work() or not (candidate := self._candidate or self._next_candidate()):
                yield IDLE
                continue
            self._players = self._players or [self._player(candidate), self._player(self._champion)]
            if not matches.match:
                matches.begin(self._players[0], 2 * self._config.gate.pairs)
            yield from matches.advance(*self._players)
            if match := matches.take_finished():
                self._decide(candidate, self._results + match.results())
            yield None
        yield from self._close()

    def state(self) -> dict[str, Any]:
        self._write_best()  # So a kill leaves it no older than the checkpoint.
        return {
            "best": self._best.model,
            "champion": vars(self._champion),
            "newest": vars(self._newest),
            "candidate": vars(self._candidate) if self._candidate else None,
            "tested_updates": self._tested_updates,
            "results": self._results,
            "promotions": self._promotions,
            "has_regressed": self._has_regressed,
            "matches": self._matches.state(),
            "takeover": self._takeover.state(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._champion, self._newest = Champion(**state["champion"]), Candidate(**state["newest"])
        self._candidate = Candidate(**state["candidate"]) if state["candidate"] else None
        self._tested_updates, self._results = state["tested_updates"], state["results"]
        self._promotions, self._has_regressed = state["promotions"], state["has_regressed"]
        self._matches.restore(state["matches"])
        self._takeover.restore(state["takeover"])

    def _write_best(self) -> None:
        self._best.replace(stored_model(self._game, self._chosen()))

    def _chosen(self) -> Chosen:
        return self._last_choice or Chosen(**vars(self._champion if self._has_regressed else self._newest))

    def _next_candidate(self) -> Candidate | None:
        if self._newest.updates > self._tested_updates:
            self._candidate, self._tested_updates = self._newest, self._newest.updates
        return self._candidate

    def _player(self, snapshot: Snapshot) -> SearchPlayer:
        return self._matches.player(snapshot, self._config.gate.simulations)

    def _decide(self, candidate: Candidate, results: list[int]) -> None:
        """End the candidate's test if its results decide it, or if training has left it behind."""
        openings, settings = gate.Openings.of(results), self._config.gate
        promote, weaker = gate.verdict(*openings, settings), gate.is_weaker(*openings, settings)
        is_decided = promote or weaker or (promote is False and weaker is False)
        self._results = results
        if not is_decided and self._newest.updates <= gate.LEFT_BEHIND * candidate.updates:
            return
        self._record_match(results)
        self._candidate, self._results, self._players = None, [], []
        self._has_regressed = not promote and self._shows_regression(openings)
        if promote:
            self._champion = Champion(**vars(candidate))
            self._promotions += 1
            self._announce_champion()
        self._write_best()
        self._announce_choice()

    def _shows_regression(self, openings: gate.Openings) -> bool:
        """Tell whether a candidate is weaker. After one that was, all are until one holds its own."""
        if self._has_regressed:
            return not openings.played or openings.lost > openings.won
        return bool(gate.is_weaker(*openings, self._config.gate))

    def _close(self) -> Loop:
        """Choose between the run's last network and the champion."""
        job = self._job
        while not (last := job.newest(LastCandidate)):
            yield IDLE
        results = (yield from self._last_match(last)) if last.updates > self._champion.updates else []
        if results:
            self._record_match(results)
        has_regressed = self._shows_regression(gate.Openings.of(results))
        self._last_choice = Chosen(**vars(self._champion if has_regressed else last))
        self._write_best()
        job.metrics.record(best_updates=self._last_choice.updates)
        job.publish(LastChoice(**vars(self._last_choice)), to=["monitor"])

    def _last_match(self, last: Candidate) -> Steps[list[int]]:
        """Return its results against the champion. Only a signal cuts the first round short."""
        job, settings = self._job, self._config.gate
        if not self._has_regressed and (job.interrupted or not settings.last_seconds):
            return []
        is_hurried = job.interrupted
        deadline = clock.now() + (HURRIED_SECONDS if is_hurried else settings.last_seconds)
        results: list[int] = []

        def give_up() -> bool:
            is_late = clock.now() >= deadline
            return is_late if is_hurried else job.interrupted or (is_late and bool(results))

        players = self._player(last), self._player(self._champion)
        rng = seeds.stream(self._config.run.seed, "last gate", last.updates)
        while gate.is_weaker(*gate.Openings.of(results), settings) is None:
            match = yield from self._matches.play_whole_match(*players, 2 * settings.pairs, rng, give_up)
            if not match:
                break
            results += match.results()
        return results

    def _record_match(self, results: list[int]) -> None:
        score = (sum(results) / len(results) + 1) / 2
        self._job.metrics.record(**{"gate/score": score, "gate/games": len(results)})

    def _announce_champion(self) -> None:
        if self._config.selfplay.follow == "best":
            self._job.publish(self._champion, to=["selfplay"])
        self._job.metrics.record(promotions=self._promotions)

    def _announce_choice(self) -> None:
        self._job.publish(chosen := self._chosen(), to=["monitor"])
        self._job.metrics.record(best_updates=chosen.updates)
