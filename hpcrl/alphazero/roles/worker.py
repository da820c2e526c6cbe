"""Self-play: plays the network against itself, and sends the finished games to the trainers."""

from typing import Any

from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.roles.messages import Best, Candidate
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.rl.inference import Weights
from hpcrl.runtime.job import Job
from hpcrl.runtime.world import IDLE, Loop

GAMES_PER_CORE, GAMES_PER_GPU_WORKER = 64, 1024
MULTIPLICATIONS_PER_TURN = 2e9  # About 50 ms of a core, after which the rank's other roles get a turn.
EVALUATIONS_PER_LOAD = 1024  # Loading a network costs about a hundred, so do this many with each.


class Worker:
    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._game, self._rng = job, load_game(config), job.random_stream()
        self._followed: type[Candidate | Best] = Candidate if config.selfplay.follow == "newest" else Best
        on_gpu = job.device != "cpu"
        games = config.selfplay.games or (
            GAMES_PER_GPU_WORKER if on_gpu else max(2, round(GAMES_PER_CORE * min(job.cores, job.threads)))
        )
        lanes = 2 if on_gpu and games > 1 else 1  # The CPU prepares a batch while the GPU has the other.
        self._lanes = [SelfPlay(self._game, config, games // lanes, self._rng) for _ in range(lanes)]
        self._games = [games, lanes]
        batch_cost = games * self._game.multiplications
        self._batches_per_turn = 16 if on_gpu else max(1, min(16, int(MULTIPLICATIONS_PER_TURN / batch_cost)))
        self._weights: Weights | None = None
        self._sent = self._since_load = 0
        for saved in job.saved() if job.resumes_exactly else ():
            self._rng.bit_generator.state = saved["rng"]
            self._weights, self._since_load = saved["weights"], saved["since_load"]
            if saved["games"] == self._games:  # They differ on other hardware.
                for number, lane in enumerate(self._lanes):
                    lane.restore(saved["lanes"][str(number)])

    def run(self) -> Loop:
        job = self._job
        network = self._game.inference(self._weights, job.device, job.threads) if self._weights else None
        while not job.stopping:
            may_load = not network or self._since_load >= EVALUATIONS_PER_LOAD
            if may_load and (offer := job.newest(self._followed)):
                self._weights, self._since_load = offer.weights, 0
                if network:
                    network.load(offer.weights)
                else:
                    network = self._game.inference(offer.weights, job.device, job.threads)
            trainer = (job.index + self._sent) % job.count("trainer")  # In turn, to even out their windows.
            if not network or not job.has_room(Games, "trainer", trainer):
                yield IDLE
                continue
            before = sum(lane.searches.evaluations for lane in self._lanes)
            for lane in self._lanes * self._batches_per_turn:
                lane.step(network)
            for lane in self._lanes:
                lane.expand_pending()
            self._since_load += sum(lane.searches.evaluations for lane in self._lanes) - before
            if finished := [games for lane in self._lanes if (games := lane.take_finished())]:
                job.send(Games.joined(finished), "trainer", trainer)
                self._sent += 1
            yield None

    def state(self) -> dict[str, Any]:
        """Return the games in flight, if this is the only process. Many workers' would swamp a checkpoint."""
        if not self._job.alone:
            return {}
        return {
            "rng": self._rng.bit_generator.state,
            "weights": self._weights,
            "since_load": self._since_load,
            "games": self._games,
            "lanes": {str(number): lane.state() for number, lane in enumerate(self._lanes)},
        }
