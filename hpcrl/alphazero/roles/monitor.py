"""The ladder: plays the network of best.h5 against ever stronger opponents, only to show its strength."""

from typing import Any

from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Level, load_game
from hpcrl.alphazero.match import Player, Tally
from hpcrl.alphazero.roles.match_runner import MatchRunner
from hpcrl.alphazero.roles.messages import Chosen, LastChoice
from hpcrl.rl.turns import last_chance
from hpcrl.runtime import seeds
from hpcrl.runtime.job import Job
from hpcrl.runtime.schedule import Schedule
from hpcrl.runtime.world import IDLE, Loop

LAST_MATCHES = 4  # For a finished run's rating, which halves its interval.


class Monitor:
    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config, self._game = job, config, load_game(config)
        saved = next(iter(job.saved()), {})
        self._level = self._game.first_level(saved)
        self._tested = Chosen(**saved["tested"]) if saved.get("tested") else None
        self._is_settled: bool = saved.get("is_settled", False)  # That network has nothing more to show.
        self._is_placed: bool = saved.get(
            "is_placed", bool(saved)
        )  # It has met a level that it cannot sweep.
        self._matches = MatchRunner(job, self._game, config, config.monitor.effort, saved.get("referee"))
        self._schedule = Schedule.either(
            config.monitor.every_steps, config.monitor.every_seconds, job.counters.steps
        )

    def run(self) -> Loop:
        job, matches, config = self._job, self._matches, self._config
        player = None
        while not job.stopping:
            may_work = self._may_work()
            if may_work and not matches.match and (offer := job.newest(Chosen)):
                self._is_settled &= self._tested is not None and offer.updates == self._tested.updates
                self._tested, player = offer, None
            if not may_work or not self._tested or self._is_settled:
                yield IDLE
                continue
            if not matches.match:
                matches.begin(config.monitor.games)
                self._schedule.restart(job.counters.steps)
            player = player or self._player(self._tested)
            yield from matches.advance(player, self._level.player())
            if results := matches.take_results():
                self._climb(self._tested, Tally.of(results))
            yield None
        yield from self._close()

    def state(self) -> dict[str, Any]:
        return {
            "rung": vars(self._level),
            "tested": vars(self._tested) if self._tested else None,
            "is_settled": self._is_settled,
            "is_placed": self._is_placed,
            "referee": self._matches.state(),
        }

    def _may_work(self) -> bool:
        settings, matches = self._config.monitor, self._matches
        if settings.every_steps or settings.every_seconds:
            return (
                bool(matches.match) or not self._is_placed or self._schedule.is_due(self._job.counters.steps)
            )
        return matches.may_work() or (not self._is_placed and settings.effort > 0)

    def _player(self, model: Chosen) -> Player:
        return self._matches.player(model.weights, self._config.monitor.simulations)

    def _climb(self, model: Chosen, tally: Tally) -> None:
        """Log a match and choose the next level. A sweep is no rating, so it is logged only at the top."""
        level, self._level = self._level, self._game.next_level(self._level, tally)
        self._is_settled = self._level == level
        if not self._is_placed:
            self._matches.clear_debt()
            self._is_placed = self._is_settled or not tally.is_sweep
        if self._is_settled or not tally.is_sweep:
            self._record(model, level, tally)

    def _close(self) -> Loop:
        """Rate the model that a finished run hands over."""
        job, config = self._job, self._config
        while not (model := job.newest(LastChoice)):
            yield IDLE
        if not config.monitor.effort or job.interrupted:
            return
        give_up = last_chance(job, config.run, config.gate.last_seconds / 2)
        player, rng = self._player(model), seeds.stream(config.run.seed, "last monitor", model.updates)
        level = self._level
        results: list[int] = []
        while len(results) < LAST_MATCHES * config.monitor.games:
            more = yield from self._matches.play_whole_match(
                player, level.player(), config.monitor.games, rng, give_up
            )
            if not more:
                return
            results += more
            tally = Tally.of(results)
            if tally.is_sweep and (higher := self._game.next_level(level, tally)) != level:
                level, results = higher, []
            else:
                self._record(model, level, tally)

    def _record(self, model: Chosen, level: Level, tally: Tally) -> None:
        elo, low, high = tally.performance(level.rating)
        metrics: dict[str, Any] = {
            "elo": elo,
            "elo_low": low,
            "elo_high": high,
            "score": tally.score,
            **level.metrics(),
        }
        metrics |= {"result": f"{tally} v {level}", "updates": model.updates}
        self._job.metrics.record(**{f"monitor/{name}": value for name, value in metrics.items()})
