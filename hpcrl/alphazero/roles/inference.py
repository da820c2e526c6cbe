"""The inference role, which evaluates the leaves of a node's self-play workers."""

from typing import Any

from numpy.typing import NDArray

from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Game, load_game
from hpcrl.alphazero.openings import CANDIDATES
from hpcrl.alphazero.roles.messages import Candidate, Champion
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn.arrays import Weights
from hpcrl.rl.inference import Future, Inference
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.inference.shared import BatchShapes
from hpcrl.runtime.job import Job

GAMES_PER_CORE, GAMES_PER_GPU_WORKER = 64, 1024


def followed(config: AlphaZeroConfig) -> type[Candidate | Champion]:
    """Return the kind of network that self-play uses."""
    return Candidate if config.selfplay.follow == "newest" else Champion


def games_and_lanes(job: Job, config: AlphaZeroConfig) -> tuple[int, int]:
    """Return the most games of a worker, and the number of batches that they are split into."""
    if (job.server or job).device != "cpu":
        games = config.selfplay.games or GAMES_PER_GPU_WORKER
        return games, min(2, games)  # The CPU prepares one batch while the GPU has the other.
    cores = 1 if job.server else min(job.cores, job.threads)
    return config.selfplay.games or max(2, round(GAMES_PER_CORE * cores)), 1


def batch_shapes(job: Job, game: Game, config: AlphaZeroConfig) -> BatchShapes:
    games, lanes = games_and_lanes(job, config)
    rows, inputs = max(games // lanes, CANDIDATES), game.encoding.inputs([[]])
    return BatchShapes(lanes, rows, inputs.shape[1:], inputs.dtype, ((game.actions,), ()))


class GrowingInference:
    """An `Inference` that follows a run's networks as they grow.

    Shapes do not always show growth: a line network may only have begun to work on more points.
    """

    _network: Inference

    def __init__(self, job: Job, game: Game) -> None:
        self._job, self._game = job, game
        self._architecture: dict[str, Any] | None = None
        self._last_batch = Future()

    def rebuild_if_grown(self, snapshot: Snapshot) -> bool:
        """Build the network anew if the snapshot has another architecture, and tell whether it has."""
        if snapshot.architecture == self._architecture:
            return False
        self._last_batch.result()  # It needs the old network's memory.
        self._network = self._game.networks.inference(snapshot, self._job.device, self._job.threads)
        self._architecture = snapshot.architecture
        return True

    def load(self, weights: Weights) -> None:
        self._network.load(weights)

    def submit(self, inputs: NDArray[Any]) -> Future:
        self._last_batch = self._network.submit(inputs)
        return self._last_batch


def make_server(job: Job, config: AlphaZeroConfig) -> InferenceServer:
    game = load_game(config)
    network = GrowingInference(job, game)

    def newest() -> tuple[int, Weights] | None:
        if not (offer := job.newest(followed(config))):
            return None
        network.rebuild_if_grown(offer)
        return offer.updates, offer.weights

    return InferenceServer(job, batch_shapes(job, game, config), newest, lambda weights: network)
