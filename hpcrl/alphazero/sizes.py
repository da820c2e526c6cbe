"""The sizes that grow with the run unless the settings state them. The network's are the game's own."""

import math

from hpcrl.alphazero.config import Replay, Search, Trainer
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.scaling import grown, in_flight

FIRST_SIMULATIONS, FIRST_BATCH, FIRST_WINDOW, FIRST_GAMES = 16, 64, 400_000, 128
SIMULATIONS_GROW_AFTER, BATCH_GROWS_AFTER = 500_000, 40_000  # Steps.
WINDOW_GROWS_AFTER, WINDOW_STEP = 1_000_000, 50_000  # Positions.
NETWORK_GROWS_AFTER = 1_000_000  # Steps. It grows again whenever they have doubled.
FEWEST_CONSIDERED = 4
STEPS_PER_GAME_IN_FLIGHT = 1000  # So unfinished games hold a few hundredths of the moves so far.
# Of a network's weights on one rank: messages, sessions and checkpoints, and a trainer's optimiser too.
COPIES_TO_PLAY, COPIES_TO_TRAIN = 3, 10


def simulations(search: Search, steps: int) -> int:
    """Return the simulations for a move of self-play."""
    return search.simulations or grown(
        FIRST_SIMULATIONS, steps, after=SIMULATIONS_GROW_AFTER, power=0.4, step=8
    )


def constant_sizes(search: Search) -> dict[str, int]:
    """Return by key the defaults that never grow, for a new run to store."""
    return {"monitor.simulations": simulations(search, 0)}


def considered(search: Search, simulations: int) -> int:
    """Return the most moves that Gumbel search samples at the root."""
    return min(search.considered or max(FEWEST_CONSIDERED, math.isqrt(simulations)), simulations)


def network_stage(steps: int) -> int:
    """Return how many times the network may have grown."""
    return (steps // NETWORK_GROWS_AFTER).bit_length()


def require_network_memory(weight_bytes: int, *, trains: bool) -> None:
    copies = COPIES_TO_TRAIN if trains else COPIES_TO_PLAY
    require_memory(copies * weight_bytes, "the size that network.blocks and network.channels set")


def batch_size(trainer: Trainer, steps: int) -> int:
    """Return the positions in an update. It grows as the gradient's noise does (McCandlish et al. 2018)."""
    return trainer.batch_size or grown(FIRST_BATCH, steps, after=BATCH_GROWS_AFTER, power=0.4, step=32)


def window(replay: Replay, positions: int) -> int:
    """Return how many of the `positions` so far are kept."""
    first = max(FIRST_WINDOW, replay.start)
    return replay.window or grown(first, positions, after=WINDOW_GROWS_AFTER, power=0.35, step=WINDOW_STEP)


def games_at_once(steps: int, worker: int, workers: int) -> int:
    """Return the most games that one worker plays at once."""
    return in_flight(FIRST_GAMES, steps, steps_each=STEPS_PER_GAME_IN_FLIGHT, index=worker, count=workers)
