"""The ladder: plays the best network against ever stronger rollout MCTS, only to show progress."""

from typing import Any

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.inference import inference_for
from hpcrl.gomoku.match import Tally
from hpcrl.gomoku.players import NetworkPlayer, RolloutPlayer
from hpcrl.gomoku.roles.messages import Best
from hpcrl.gomoku.roles.referee import Referee
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop


class Monitor:
    def __init__(self, job: Job, config: GomokuConfig) -> None:
        self._job, self._config = job, config
        saved = next(iter(job.saved()), {})
        self._playouts: int = saved.get("playouts", config.monitor.playouts)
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
            yield from referee.advance(player, RolloutPlayer(self._playouts))
            if results := referee.take_results():
                self._climb(Tally.of(results))
            yield None

    def state(self) -> dict[str, Any]:
        tested = vars(self._tested) if self._tested else None
        return {"playouts": self._playouts, "tested": tested, "referee": self._referee.state()}

    def _climb(self, tally: Tally) -> None:
        ladder, playouts = self._config.monitor, self._playouts
        figures = {"score": tally.score, "playouts": playouts, "result": f"{tally} v {playouts:,} playouts"}
        self._job.metrics.record(**{f"monitor/{name}": value for name, value in figures.items()})
        if tally.wins == tally.games and playouts < ladder.max_playouts:
            self._playouts = min(ladder.max_playouts, playouts + (ladder.increase or playouts))
        else:
            self._tested = None
