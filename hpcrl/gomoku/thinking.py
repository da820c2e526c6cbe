"""The search of a single position, for a number of simulations or against the clock."""

import time
from collections.abc import Sequence

import numpy as np

from hpcrl.gomoku import config
from hpcrl.gomoku.game import Game
from hpcrl.gomoku.inference import Inference
from hpcrl.gomoku.search import Conclusion, Searches, bytes_per_simulation
from hpcrl.runtime.world import Steps

DEFAULT_TREE_BYTES = 256 * 2**20
MOST_SIMULATIONS_PER_SECOND = 50_000  # Only sizes the tree.


def think_until(
    deadline: float,
    network: Inference,
    settings: config.Search,
    game: Game,
    rng: np.random.Generator,
    tree_bytes: int = DEFAULT_TREE_BYTES,
) -> Conclusion:
    """Search until `time.monotonic()` nears the deadline, or the tree is full. Always looks once.

    The method is PUCT, which can stop at any moment. Sequential halving must know its budget beforehand.
    """
    affordable = (deadline - time.monotonic()) * MOST_SIMULATIONS_PER_SECOND
    simulations = int(max(1, min(affordable, tree_bytes // bytes_per_simulation(game.rules))))
    anytime = settings.model_copy(update={"method": "puct", "simulations": simulations})
    searches = Searches(game.rules, anytime, 1, network.input_planes, rng)
    searches.start(0, game)
    while searches.searching:
        began = time.monotonic()
        searches.ask(network)
        searches.listen()
        now = time.monotonic()
        if now + 2 * (now - began) >= deadline:
            break
    return searches.conclude(0)


class TimedPlayer:
    def __init__(self, network: Inference, settings: config.Search, seconds: float) -> None:
        self._network, self._settings, self._seconds = network, settings, seconds
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        moves = []
        for game in games:
            found = think_until(time.monotonic() + self._seconds, self._network, self._settings, game, rng)
            moves.append(found.move)
            self.work += found.simulations
            yield None
        return moves
