"""Players that choose a move in each of many games."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hpcrl.gomoku import config
from hpcrl.gomoku.game import Game
from hpcrl.gomoku.inference import Inference
from hpcrl.gomoku.rollouts import rollout_move
from hpcrl.gomoku.search import Conclusion, Searches
from hpcrl.runtime.world import Steps
from hpcrl.search import tree

PLAYOUTS_PER_EVALUATION = 15  # About as dear as each other, with the default network on a CPU.


class Player(Protocol):
    work: int  # Done so far, in network evaluations.

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        """Return a move for each game, yielding between pieces of work."""


class NetworkPlayer:
    def __init__(self, network: Inference, settings: config.Search, simulations: int | None = None) -> None:
        self._network = network
        self._settings = settings.model_copy(update={"simulations": simulations or settings.simulations})
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        return [found.move for found in (yield from self.think(games, rng))]

    def think(
        self, games: Sequence[Game], rng: np.random.Generator, *, search_forced: bool = False
    ) -> Steps[list[Conclusion]]:
        planes = self._network.input_planes
        searches = Searches(
            games[0].rules, self._settings, len(games), planes, rng, search_forced=search_forced
        )
        for slot, game in enumerate(games):
            searches.start(slot, game)
        while searches.searching:
            searches.ask(self._network)
            searches.listen()
            yield None
        self.work += searches.evaluations
        return [searches.conclude(slot) for slot in range(len(games))]


class RolloutPlayer:
    def __init__(self, playouts: int) -> None:
        self._playouts = playouts
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        nodes = np.zeros(self._playouts + 1, tree.NODE)
        priors = np.zeros((len(nodes), games[0].rules.area), np.float32)
        moves = []
        for game in games:
            moves.append(int(rollout_move(game.rules, game.stones, game.ply, nodes, priors, rng)))
            self.work += 1 + self._playouts // PLAYOUTS_PER_EVALUATION
            yield None
        return moves
