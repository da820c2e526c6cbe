"""The ladder: plays the best network against ever stronger opponents, only to show progress."""

from typing import Any

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.game import rules_of
from hpcrl.gomoku.inference import inference_for
from hpcrl.gomoku.ladder import Rung
from hpcrl.gomoku.match import Tally
from hpcrl.gomoku.players import NetworkPlayer
from hpcrl.gomoku.roles.messages import Best
from hpcrl.gomoku.roles.referee import Referee
from hpcrl.gomoku.shapes import are_exact
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop


class Monitor:
    def __init__(self, job: Job, config: GomokuConfig) -> None:
        self._job, self._config = job, config
        saved = next(iter(job.saved()), {})
        first = Rung("rollout", saved.get("playouts", config.monitor.playouts))
        self._rung = Rung(**saved["rung"]) if "rung" in saved else first
        self._tested = Best(**saved["tested"]) if saved.get("tested") else None  # None: nothing new to try.
        self._referee = Referee(job, config, config.monitor.effort, saved.get("referee"))

    def run(self) -> Loop:
        job, referee, config = self._job, self._referee, self._config
        player = None
        while not job.stopping:
            may_work = referee.may_work()
            if may_work and not referee.match:
                self._tested, player = job.newest(Best) or self._tested, None
            if not may_work or not self._tested:
                yield IDLE
                continue
            if not referee.match:
                referee.begin(config.monitor.games)
            if not player:
                network = inference_for(self._tested.weights, job.device, job.threads)
                player = NetworkPlayer(network, config.search, config.monitor.simulations)
            yield from referee.advance(player, self._rung.player())
            if results := referee.take_results():
                self._climb(Tally.of(results))
            yield None

    def state(self) -> dict[str, Any]:
        tested = vars(self._tested) if self._tested else None
        return {"rung": vars(self._rung), "tested": tested, "referee": self._referee.state()}

    def _climb(self, tally: Tally) -> None:
        rung, config = self._rung, self._config
        figures: dict[str, Any] = dict(
            zip(("elo", "elo_low", "elo_high"), rung.performance(tally), strict=True)
        )
        figures |= {"score": tally.score, "result": f"{tally} v {rung}"}
        figures["playouts" if rung.kind == "rollout" else "nodes"] = rung.effort
        self._job.metrics.record(**{f"monitor/{name}": value for name, value in figures.items()})
        self._rung = rung.after(tally, config.monitor, has_classical=are_exact(rules_of(config.board)))
        if self._rung == rung:
            self._tested = None
