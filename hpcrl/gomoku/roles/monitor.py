"""The ladder: plays the network of best.h5 against ever stronger opponents, only to show its strength."""

from typing import Any

from hpcrl.gomoku.board.game import rules_of
from hpcrl.gomoku.board.shapes import are_exact
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.ladder import Level
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.match import Tally
from hpcrl.gomoku.network.inference import inference_for
from hpcrl.gomoku.roles.match_runner import MatchRunner
from hpcrl.gomoku.roles.messages import Chosen, LastChoice
from hpcrl.rl.turns import last_chance
from hpcrl.runtime import seeds
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop

LAST_MATCHES = 4  # For a finished run's rating, which halves its interval.


class Monitor:
    def __init__(self, job: Job, config: GomokuConfig) -> None:
        self._job, self._config = job, config
        saved = next(iter(job.saved()), {})
        first = Level("rollout", saved.get("playouts", config.monitor.playouts))
        self._rung = Level(**saved["rung"]) if "rung" in saved else first
        self._tested = Chosen(**saved["tested"]) if saved.get("tested") else None
        self._is_settled: bool = saved.get("is_settled", False)  # That network has nothing more to show.
        self._is_placed: bool = saved.get("is_placed", bool(saved))  # It has met a rung that it cannot sweep.
        self._referee = MatchRunner(job, config, config.monitor.effort, saved.get("referee"))

    def run(self) -> Loop:
        job, referee, config = self._job, self._referee, self._config
        player = None
        while not job.stopping:
            may_work = referee.may_work() or (not self._is_placed and config.monitor.effort > 0)
            if may_work and not referee.match and (offer := job.newest(Chosen)):
                self._is_settled &= self._tested is not None and offer.updates == self._tested.updates
                self._tested, player = offer, None
            if not may_work or not self._tested or self._is_settled:
                yield IDLE
                continue
            if not referee.match:
                referee.begin(config.monitor.games)
            player = player or self._player(self._tested)
            yield from referee.advance(player, self._rung.player())
            if results := referee.take_results():
                self._climb(self._tested, Tally.of(results))
            yield None
        yield from self._close()

    def state(self) -> dict[str, Any]:
        return {
            "rung": vars(self._rung),
            "tested": vars(self._tested) if self._tested else None,
            "is_settled": self._is_settled,
            "is_placed": self._is_placed,
            "referee": self._referee.state(),
        }

    def _player(self, model: Chosen) -> NetworkPlayer:
        network = inference_for(model.weights, self._job.device, self._job.threads)
        return NetworkPlayer(network, self._config.search, self._config.monitor.simulations)

    def _next_rung(self, rung: Level, tally: Tally) -> Level:
        return rung.after(tally, self._config.monitor, has_classical=are_exact(rules_of(self._config.board)))

    def _climb(self, model: Chosen, tally: Tally) -> None:
        """A sweep is no rating, so the first ones are not shown, and the next rung is played at once."""
        rung, self._rung = self._rung, self._next_rung(self._rung, tally)
        self._is_settled = self._rung == rung
        if not self._is_placed:
            self._referee.forgive()
            self._is_placed = self._is_settled or not tally.is_sweep
        if self._is_settled or not tally.is_sweep:
            self._record(model, rung, tally)

    def _close(self) -> Loop:
        """Rate the model that a finished run hands over."""
        job, config = self._job, self._config
        while not (model := job.newest(LastChoice)):
            yield IDLE
        if not config.monitor.effort or job.interrupted:
            return
        give_up = last_chance(job, config.run, config.gate.last_seconds / 2)
        player, rng = self._player(model), seeds.stream(config.run.seed, "last monitor", model.updates)
        rung = self._rung
        results: list[int] = []
        while len(results) < LAST_MATCHES * config.monitor.games:
            more = yield from self._referee.play_apart(
                player, rung.player(), config.monitor.games, rng, give_up
            )
            if not more:
                return
            results += more
            tally = Tally.of(results)
            if tally.is_sweep and (higher := self._next_rung(rung, tally)) != rung:
                rung, results = higher, []
            else:
                self._record(model, rung, tally)

    def _record(self, model: Chosen, rung: Level, tally: Tally) -> None:
        figures: dict[str, Any] = dict(
            zip(("elo", "elo_low", "elo_high"), rung.performance(tally), strict=True)
        )
        figures |= {"score": tally.score, "result": f"{tally} v {rung}", "updates": model.updates}
        figures["playouts" if rung.kind == "rollout" else "nodes"] = rung.effort
        self._job.metrics.record(**{f"monitor/{name}": value for name, value in figures.items()})
