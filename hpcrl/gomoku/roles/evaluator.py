"""The gate: plays the newest candidate against the best network, and guards best.h5."""

from typing import Any

from hpcrl.gomoku import gate
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.inference import inference_for
from hpcrl.gomoku.players import NetworkPlayer
from hpcrl.gomoku.roles.messages import Best, Candidate
from hpcrl.gomoku.roles.referee import Referee
from hpcrl.gomoku.weights import starting_weights
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop


class Evaluator:
    def __init__(self, job: Job, config: GomokuConfig) -> None:
        self._job, self._config = job, config
        saved = next(iter(job.saved()), {})
        self._best = Best(**saved["best"]) if saved else Best(starting_weights(config), 0)
        self._candidate = Candidate(**saved["candidate"]) if saved.get("candidate") else None
        self._results: list[int] = saved.get("results", [])
        self._promotions: int = saved.get("promotions", 0)
        self._referee = Referee(job, config, config.gate.effort, saved.get("referee"))
        self._players: list[NetworkPlayer] = []

    def run(self) -> Loop:
        job, referee = self._job, self._referee
        job.save_best(vars(self._best))
        if not job.resumes_exactly:
            self._announce()
        while not job.stopping:
            if not referee.may_work() or not (candidate := self._candidate or self._next_candidate()):
                yield IDLE
                continue
            if not referee.match:
                referee.begin(2 * self._config.gate.pairs)
            self._players = self._players or [self._player(candidate), self._player(self._best)]
            yield from referee.advance(*self._players)
            if results := referee.take_results():
                self._judge(candidate, self._results + results)
            yield None

    def state(self) -> dict[str, Any]:
        return {
            "best": vars(self._best),
            "candidate": vars(self._candidate) if self._candidate else None,
            "results": self._results,
            "promotions": self._promotions,
            "referee": self._referee.state(),
        }

    def _next_candidate(self) -> Candidate | None:
        offer = self._job.newest(Candidate)
        self._candidate = offer if offer and offer.updates > self._best.updates else None
        return self._candidate

    def _player(self, model: Candidate | Best) -> NetworkPlayer:
        network = inference_for(model.weights, self._job.device, self._job.threads)
        return NetworkPlayer(network, self._config.search, self._config.gate.simulations)

    def _judge(self, candidate: Candidate, results: list[int]) -> None:
        pairs = [first + second for first, second in zip(results[::2], results[1::2], strict=True)]
        won, lost = sum(pair > 0 for pair in pairs), sum(pair < 0 for pair in pairs)
        promote = gate.verdict(won, lost, len(pairs), self._config.gate)
        self._results = results
        if promote is None:
            return
        self._job.metrics.record(
            **{"gate/score": (sum(results) / len(results) + 1) / 2, "gate/games": len(results)}
        )
        self._candidate, self._results, self._players = None, [], []
        if promote:
            self._best = Best(candidate.weights, candidate.updates)
            self._promotions += 1
            self._job.save_best(vars(self._best))
            self._announce()

    def _announce(self) -> None:
        workers = ["selfplay"] if self._config.selfplay.follow == "best" else []
        self._job.publish(self._best, to=["monitor", *workers])
        self._job.metrics.record(promotions=self._promotions, best_updates=self._best.updates)
