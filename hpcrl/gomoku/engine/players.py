"""Players that choose a move in each of many games."""

import math
import time
from collections.abc import Sequence

import numpy as np

from hpcrl.alphazero.match import SearchPlayer
from hpcrl.gomoku import config
from hpcrl.gomoku.board import lines, shapes
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.engine import classical
from hpcrl.gomoku.engine.rollouts import rollout_move
from hpcrl.gomoku.networks.inference import Inference
from hpcrl.gomoku.search.search import BatchedSearch
from hpcrl.gomoku.search.timed_search import deadline_for
from hpcrl.runtime.world import Steps
from hpcrl.search import tree

# About as dear as each other, with the default network on a CPU.
PLAYOUTS_PER_EVALUATION, NODES_PER_EVALUATION = 6, 40
NODES_PER_CLOCK_CHECK = 250
NODES_PER_FOUR = 64  # At the root, the classical engine's solver may try one four for so many nodes.


class NetworkPlayer(SearchPlayer):
    """Searches with a network, on any board. `search_forced` also searches a forced move, for its value."""

    def __init__(self, network: Inference, settings: config.Search, *, search_forced: bool = False) -> None:
        def new_search(games: Sequence[Game], rng: np.random.Generator) -> BatchedSearch:
            rules, planes = games[0].rules, network.planes
            return BatchedSearch(rules, settings, len(games), planes, rng, search_forced=search_forced)

        super().__init__(network, new_search)


class RandomPlayer:
    """It makes a forbidden move only if no other point is left."""

    work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        yield None
        moves = []
        for game in games:
            empty = rng.permutation(np.flatnonzero(game.stones == 0)).tolist()
            moves.append(next((point for point in empty if not game.forbidden(point)), empty[0]))
        return moves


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


class ClassicalPlayer:
    """Searches a number of nodes a move, or for a time."""

    def __init__(self, *, nodes: int = config.MOST_NODES, seconds: float = math.inf) -> None:
        self._nodes, self._seconds = nodes, seconds
        self._expected = int(max(1, min(nodes, seconds * 1e6)))
        self._position, self._searches = np.zeros(1, lines.POSITION), np.zeros(1, classical.SEARCH)
        self._frames = np.zeros(classical.FRAMES, classical.FRAME)
        self.search = self._searches[0]  # The last move's, with its depth and nodes.
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        moves = []
        for game in games:
            moves.append(self._move(game))
            yield None
        return moves

    def _move(self, game: Game) -> int:
        deadline, search = deadline_for(self._seconds), self.search
        table = np.zeros(2 ** min(22, (self._expected // 4).bit_length()), classical.ENTRY)
        state = shapes.layout_of(game.rules), self._position, self._searches, self._frames, table
        classical.start(*state, game.stones, game.colour, min(50_000, 8 + self._expected // NODES_PER_FOUR))
        stride = self._nodes if math.isinf(deadline) else NODES_PER_CLOCK_CHECK
        while not search["over"] and search["nodes"] < self._nodes and time.monotonic() < deadline:
            classical.resume(*state, min(self._nodes, int(search["nodes"]) + stride))
        self.work += 1 + int(search["nodes"]) // NODES_PER_EVALUATION
        return int(search["move"])
