"""Self-play: plays the network against itself, and sends the finished games to the trainers."""

import contextlib
from typing import Any

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.roles.inference import batch_shapes, followed, games_and_lanes
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.rl.inference import Inference, Weights, have_same_shapes
from hpcrl.rl.inference.client import InferenceClient
from hpcrl.runtime.job import QUEUE_LIMIT, Job
from hpcrl.runtime.scaling import share_of
from hpcrl.runtime.world import IDLE, Loop

MULTIPLICATIONS_PER_TURN = 3e9  # About 50 ms of a core, after which the rank's other roles get a turn.
MOST_BATCHES_PER_TURN = 16
EVALUATIONS_PER_LOAD = 1024  # Loading a network costs about a hundred, so do this many with each.
GAMES_PER_UNREAD_MESSAGE = 8  # Finished games that wait for a trainer grow stale too.


class Worker:
    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config = job, config
        self._game, self._rng = load_game(config), job.random_stream()
        games, lanes = games_and_lanes(job, config)
        self._lanes = [SelfPlay(self._game, config, games // lanes, self._rng) for _ in range(lanes)]
        self._games = [games, lanes]
        self._weights: Weights | None = None
        self._sent = self._since_load = self._update = 0
        self._client = InferenceClient(job, batch_shapes(job, self._game, config)) if job.server else None
        for saved in job.saved() if job.resumes_exactly else ():
            self._rng.bit_generator.state = saved["rng"]
            self._weights, self._since_load = saved["weights"], saved["since_load"]
            self._update = saved.get("update", 0)
            if saved["games"] == self._games:  # They differ on other hardware.
                for number, lane in enumerate(self._lanes):
                    lane.restore(saved["lanes"][str(number)])

    def run(self) -> Loop:
        return self._run_served(self._client) if self._client else self._run_locally()

    def state(self) -> dict[str, Any]:
        """Return the games in flight, if this is the only process. Many workers' would swamp a checkpoint."""
        if not self._job.alone:
            return {}
        return {
            "rng": self._rng.bit_generator.state,
            "weights": self._weights,
            "since_load": self._since_load,
            "update": self._update,
            "games": self._games,
            "lanes": {str(number): lane.state() for number, lane in enumerate(self._lanes)},
        }

    def _run_locally(self) -> Loop:
        job = self._job
        network = self._load(self._weights, None) if self._weights else None
        while not job.stopping:
            games = self._games_at_once()
            may_load = not network or self._since_load >= EVALUATIONS_PER_LOAD
            if games and may_load and (offer := job.newest(followed(self._config))):
                network, self._since_load, self._update = self._load(offer.weights, network), 0, offer.updates
            if network and self._may_play(games):
                affordable = int(MULTIPLICATIONS_PER_TURN / (games * self._cost))
                batches = max(1, min(MOST_BATCHES_PER_TURN, affordable))
                self._play(network, games, batches if job.device == "cpu" else MOST_BATCHES_PER_TURN)
                yield None
            else:
                yield IDLE

    def _run_served(self, client: InferenceClient) -> Loop:
        job = self._job
        batches = 1 if (job.server or job).device == "cpu" else MOST_BATCHES_PER_TURN
        with contextlib.closing(client):
            while not job.stopping:
                games, version = self._games_at_once(), client.version
                if version is not None and self._may_play(games):
                    self._update = version
                    self._play(client, games, batches)
                    yield None
                else:
                    yield IDLE

    def _may_play(self, games: int) -> bool:
        most_unread = min(QUEUE_LIMIT, 1 + games // GAMES_PER_UNREAD_MESSAGE)
        return games > 0 and self._job.unread(Games, "trainer") < most_unread

    def _games_at_once(self) -> int:
        job, most = self._job, self._games[0]
        if self._config.selfplay.games:
            return most
        return min(most, sizes.games_at_once(job.counters.steps, job.index, job.count("selfplay")))

    def _load(self, weights: Weights, network: Inference | None) -> Inference:
        """Return the network with these weights, or a new one if they have grown."""
        earlier, self._weights, self._cost = self._weights or {}, weights, self._game.cost(weights)
        if not network or not have_same_shapes(earlier, weights):
            return self._game.inference(weights, self._job.device, self._job.threads)
        network.load(weights)
        return network

    def _play(self, network: Inference, games: int, batches: int) -> None:
        """Evaluate so many batches of each lane, and send the games that have ended."""
        for number, lane in enumerate(self._lanes):
            lane.update = self._update
            lane.set_simulations(sizes.simulations(self._config.search, self._job.counters.steps))
            lane.fill(share_of(games, number, len(self._lanes)))
        before = sum(lane.searches.evaluations for lane in self._lanes)
        for lane in self._lanes * batches:
            lane.step(network)
        for lane in self._lanes:
            lane.expand_pending()
        self._since_load += sum(lane.searches.evaluations for lane in self._lanes) - before
        if finished := [over for lane in self._lanes if (over := lane.take_finished())]:
            # In turn, to even out their windows.
            trainer = (self._job.index + self._sent) % self._job.count("trainer")
            self._job.send(Games.joined(finished), "trainer", trainer)
            self._sent += 1
