"""The ladder: plays the network of best.h5 against ever stronger opponents, only to show its strength."""

import math
from dataclasses import dataclass
from typing import Any

from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Level, State, load_game
from hpcrl.alphazero.match import CLIMBING_SCORE, Player, SearchPlayer
from hpcrl.alphazero.roles.match_runner import MatchRunner
from hpcrl.alphazero.roles.messages import Chosen, LastChoice
from hpcrl.alphazero.scores import Estimate, Results, Tally, performance
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.runtime import clock, seeds
from hpcrl.runtime.job import Job
from hpcrl.runtime.schedule import Schedule
from hpcrl.runtime.world import IDLE, Loop

LAST_MATCHES = 4  # For a finished run's rating, which halves its interval.


@dataclass(frozen=True, kw_only=True)
class EarlierModel(Snapshot):
    """A level above the game's own ladder: one of the run's networks, as it was rated."""

    rating: float
    error_below: float  # To the ends of that rating's 95% interval.
    error_above: float

    def metrics(self) -> dict[str, int]:
        return {"opponent_updates": self.updates}

    def __str__(self) -> str:
        return f"update {self.updates:,}"


class Monitor:
    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config, self._game = job, config, load_game(config)
        self._level: Level | EarlierModel = self._game.ladder.first()
        self._has_beaten_top = False
        self._tested: Chosen | None = None
        self._is_settled = False  # The tested network has nothing more to show.
        self._is_placed = False  # The run has met a level and not swept it.
        self._matches = MatchRunner(job, self._game, config, config.monitor.effort)
        self._schedule = Schedule.either(
            config.monitor.every_steps, config.monitor.every_seconds, job.counters.steps
        )
        if saved := job.saved():
            self._restore(saved[0])

    def run(self) -> Loop:
        job, matches, config = self._job, self._matches, self._config
        players: tuple[SearchPlayer, Player] | None = None
        while not job.stopping:
            may_work = self._may_work()
            if may_work and not matches.match and (offer := job.newest(Chosen)):
                self._is_settled &= self._tested is not None and offer.updates == self._tested.updates
                self._tested = offer
            if not may_work or not self._tested or self._is_settled:
                yield IDLE
                continue
            players = players or (self._player(self._tested), self._opponent(self._level))
            if not matches.match:
                matches.begin(players[0], config.monitor.games)
                self._schedule.restart(job.counters.steps)
            yield from matches.advance(*players)
            if match := matches.take_finished():
                self._climb(self._tested, Results.of(match.games))
                players = None
            yield None
        yield from self._close()

    def state(self) -> dict[str, Any]:
        return {
            "earlier_model" if isinstance(self._level, EarlierModel) else "level": vars(self._level),
            "has_beaten_top": self._has_beaten_top,
            "tested": vars(self._tested) if self._tested else None,
            "is_settled": self._is_settled,
            "is_placed": self._is_placed,
            "matches": self._matches.state(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        if "earlier_model" in state:
            self._level = EarlierModel(**state["earlier_model"])
        else:
            self._level = self._game.ladder.restored(state["level"])
        self._has_beaten_top = state["has_beaten_top"]
        self._tested = Chosen(**state["tested"]) if state["tested"] else None
        self._is_settled, self._is_placed = state["is_settled"], state["is_placed"]
        self._matches.restore(state["matches"])

    def _may_work(self) -> bool:
        settings, matches = self._config.monitor, self._matches
        if settings.every_steps or settings.every_seconds:
            return (
                bool(matches.match) or not self._is_placed or self._schedule.is_due(self._job.counters.steps)
            )
        return matches.may_work() or (not self._is_placed and settings.effort > 0)

    def _player(self, snapshot: Snapshot) -> SearchPlayer:
        return self._matches.player(snapshot, self._config.monitor.simulations)

    def _opponent(self, level: Level | EarlierModel) -> Player:
        return self._player(level) if isinstance(level, EarlierModel) else level.player()

    def _level_after(self, level: Level | EarlierModel, tally: Tally) -> Level | EarlierModel | None:
        """Return the same level, a stronger one, or None if the strongest was beaten."""
        if isinstance(level, EarlierModel):
            return None if tally.score >= CLIMBING_SCORE else level
        return self._game.ladder.after(level, tally)

    def _climb(self, model: Chosen, results: Results) -> None:
        """Log a match and choose the next level. A sweep is no rating, so it is logged only at the top.

        Once the top is beaten, the next match rates the model that goes above it. The match that beat it was
        picked for its high score, and would rate each new level too high.
        """
        level, tally = self._level, results.tally
        if self._has_beaten_top:
            elo, low, high = _rating(results, level)
            self._level = EarlierModel(
                **vars(model), rating=elo, error_below=elo - low, error_above=high - elo
            )
            self._has_beaten_top, self._is_settled = False, True
        else:
            following = self._level_after(level, tally)
            self._level, self._has_beaten_top = following or level, following is None
            self._is_settled = following is level
        if not self._is_placed:
            self._matches.clear_debt()
            self._is_placed = self._is_settled or not tally.is_sweep
        if self._is_settled or not tally.is_sweep:
            self._record(model, level, results)

    def _close(self) -> Loop:
        """Rate the model that a finished run hands over. The time limit holds only once it has a rating."""
        job, config, settings = self._job, self._config, self._config.monitor
        while not (model := job.newest(LastChoice)):
            yield IDLE
        is_wanted = settings.effort or settings.every_steps or settings.every_seconds
        if job.interrupted or not (is_wanted and config.gate.last_seconds):
            return
        deadline, level = clock.now() + config.gate.last_seconds / 2, self._level
        player, rng = self._player(model), seeds.stream(config.run.seed, "last monitor", model.updates)
        games: list[State] = []

        def give_up() -> bool:
            return job.interrupted or (bool(games) and clock.now() >= deadline)

        whole_pairs = settings.games + settings.games % 2
        while len(games) < LAST_MATCHES * whole_pairs:
            opponent = self._opponent(level)
            match = yield from self._matches.play_whole_match(player, opponent, whole_pairs, rng, give_up)
            if not match:
                return
            games += match.games
            results = Results.of(games)
            higher = self._level_after(level, results.tally) if results.tally.is_sweep else None
            if higher and higher is not level:
                level, games = higher, []
            else:
                self._record(model, level, results)

    def _record(self, model: Chosen, level: Level | EarlierModel, results: Results) -> None:
        tally, (elo, low, high) = results.tally, _rating(results, level)
        metrics: dict[str, Any] = {"elo": elo, "elo_low": low, "elo_high": high, "score": tally.score}
        metrics |= {**level.metrics(), "result": f"{tally} v {level}", "updates": model.updates}
        self._job.metrics.record(**{f"monitor/{name}": value for name, value in metrics.items()})


def _rating(results: Results, level: Level | EarlierModel) -> Estimate:
    """Return the Elo that a match shows. Against an earlier model, the interval has that one's error too."""
    elo, low, high = performance([results], [level.rating])
    below, above = (level.error_below, level.error_above) if isinstance(level, EarlierModel) else (0, 0)
    return Estimate(elo, elo - math.hypot(elo - low, below), elo + math.hypot(high - elo, above))
