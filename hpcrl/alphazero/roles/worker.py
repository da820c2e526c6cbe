"""Self-play: plays the network against itself, and sends the finished games to the trainers."""

import contextlib
from typing import Any

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.roles.inference import GrowingInference, batch_shapes, followed, games_and_lanes
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.inference import Inference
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
        self._most_games = games
        self._network = GrowingInference(job, self._game)
        self._snapshot: Snapshot | None = None  # The network's, unless an inference role has that.
        self._messages_sent = self._evaluations_since_load = 0
        self._client = InferenceClient(job, batch_shapes(job, self._game, config)) if job.server else None
        for saved in job.saved() if job.resumes_exactly else ():
            self._restore(saved)

    def run(self) -> Loop:
        return self._run_served(self._client) if self._client else self._run_locally()

    def state(self) -> dict[str, Any]:
        """Return the games in flight, if this is the only process. Many workers' would swamp a checkpoint."""
        if not self._job.alone:
            return {}
        return {
            "rng": self._rng.bit_generator.state,
            "network": self._snapshot and vars(self._snapshot),
            "evaluations_since_load": self._evaluations_since_load,
            "most_games": self._most_games,
            "lanes": {str(number): lane.state() for number, lane in enumerate(self._lanes)},
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._snapshot = Snapshot(**state["network"]) if state["network"] else None
        self._evaluations_since_load = state["evaluations_since_load"]
        is_same_hardware = (state["most_games"], len(state["lanes"])) == (self._most_games, len(self._lanes))
        if is_same_hardware:
            for number, lane in enumerate(self._lanes):
                lane.restore(state["lanes"][str(number)])

    def _run_locally(self) -> Loop:
        job = self._job
        if self._snapshot:
            self._load(self._snapshot)
        while not job.stopping:
            games = self._games_at_once()
            may_load = not self._snapshot or self._evaluations_since_load >= EVALUATIONS_PER_LOAD
            if games and may_load and (offer := job.newest(followed(self._config))):
                self._load(offer)
                self._evaluations_since_load = 0
            if self._snapshot and self._may_play(games):
                affordable = int(MULTIPLICATIONS_PER_TURN / (games * self._cost))
                on_cpu = max(1, min(MOST_BATCHES_PER_TURN, affordable))
                batches = on_cpu if job.device == "cpu" else MOST_BATCHES_PER_TURN
                self._play(self._network, self._snapshot.updates, games, batches)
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
                    self._play(client, version, games, batches)
                    yield None
                else:
                    yield IDLE

    def _may_play(self, games: int) -> bool:
        most_unread = min(QUEUE_LIMIT, 1 + games // GAMES_PER_UNREAD_MESSAGE)
        return games > 0 and self._job.unread(Games, "trainer") < most_unread

    def _games_at_once(self) -> int:
        job, most = self._job, self._most_games
        if self._config.selfplay.games:
            return most
        return min(most, sizes.games_at_once(job.counters.steps, job.index, job.count("selfplay")))

    def _load(self, snapshot: Snapshot) -> None:
        self._snapshot, self._cost = snapshot, self._game.networks.cost(snapshot)
        if not self._network.rebuild_if_grown(snapshot):
            self._network.load(snapshot.weights)

    def _play(self, network: Inference, update: int, games: int, batches: int) -> None:
        """Evaluate so many batches of each lane, with the network of this update, and send finished games."""
        for number, lane in enumerate(self._lanes):
            lane.update = update
            lane.set_simulations(sizes.simulations(self._config.search, self._job.counters.steps))
            lane.fill(share_of(games, number, len(self._lanes)))
        before = sum(lane.searches.evaluations for lane in self._lanes)
        for lane in self._lanes * batches:
            lane.step(network)
        for lane in self._lanes:
            lane.expand_pending()
        self._evaluations_since_load += sum(lane.searches.evaluations for lane in self._lanes) - before
        if finished := [over for lane in self._lanes if (over := lane.take_finished())]:
            # In turn, to even out their windows.
            trainer = (self._job.index + self._messages_sent) % self._job.count("trainer")
            self._job.send(Games.joined(finished), "trainer", trainer)
            self._messages_sent += 1
