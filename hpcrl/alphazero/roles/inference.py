"""The inference role, which evaluates the leaves of a node's self-play workers."""

from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.game import Game, load_game
from hpcrl.alphazero.openings import CANDIDATES
from hpcrl.alphazero.roles.messages import Best, Candidate
from hpcrl.rl.inference import Weights
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.inference.shared import BatchShapes
from hpcrl.runtime.job import Job

GAMES_PER_CORE, GAMES_PER_GPU_WORKER = 64, 1024


def followed(config: AlphaZeroConfig) -> type[Candidate | Best]:
    """Return the kind of network that self-play uses."""
    return Candidate if config.selfplay.follow == "newest" else Best


def games_and_lanes(job: Job, config: AlphaZeroConfig) -> tuple[int, int]:
    """Return the most games of a worker, and the number of batches that they are split into."""
    if (job.server or job).device != "cpu":
        games = config.selfplay.games or GAMES_PER_GPU_WORKER
        return games, min(2, games)  # The CPU prepares one batch while the GPU has the other.
    cores = 1 if job.server else min(job.cores, job.threads)
    return config.selfplay.games or max(2, round(GAMES_PER_CORE * cores)), 1


def batch_shapes(job: Job, game: Game, config: AlphaZeroConfig) -> BatchShapes:
    games, lanes = games_and_lanes(job, config)
    rows, inputs = max(games // lanes, CANDIDATES), game.inputs([[]])
    return BatchShapes(lanes, rows, inputs.shape[1:], inputs.dtype, ((game.actions,), ()))


def make_server(job: Job, config: AlphaZeroConfig) -> InferenceServer:
    game = load_game(config)

    def newest() -> tuple[int, Weights] | None:
        offer = job.newest(followed(config))
        return (offer.updates, offer.weights) if offer else None

    shapes = batch_shapes(job, game, config)
    return InferenceServer(
        job, shapes, newest, lambda weights: game.inference(weights, job.device, job.threads)
    )
