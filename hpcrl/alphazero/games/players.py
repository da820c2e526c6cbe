"""Players that choose a move in each of many games."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcrl.alphazero.games import config
from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.alphazero.games.rules.base import Position, State, random_move
from hpcrl.alphazero.games.rules.openspiel import OpenSpielRules
from hpcrl.alphazero.games.search import BatchedSearch
from hpcrl.alphazero.match import Player, SearchPlayer
from hpcrl.rl.inference import Inference
from hpcrl.runtime.world import Steps

UCT_C, MEGABYTES = 2.0, 1000  # As in OpenSpiel's own example of its MCTS.
C_PUCT = 5.0  # For even priors.


def network_player(network: Inference, encoder: Encoder, settings: config.Search) -> SearchPlayer:
    return SearchPlayer(network, lambda games, rng: BatchedSearch(encoder, settings, len(games), rng))


def rollout_player(encoder: Encoder, playouts: int) -> Player:
    """Return MCTS with random games in place of a network. For an OpenSpiel game that is OpenSpiel's."""
    if isinstance(encoder.rules, OpenSpielRules):
        return OpenSpielMcts(encoder.rules.game, playouts)
    return RolloutPlayer(encoder, playouts)


class RandomPlayer:
    work = 0

    def choose(self, games: Sequence[State], rng: np.random.Generator) -> Steps[list[int]]:
        yield None
        return [random_move(game.position, rng) for game in games]


class OpenSpielMcts:
    """One random game for each simulation, with the solver on."""

    def __init__(self, game: Any, playouts: int) -> None:
        self._game, self._playouts, self.work = game, playouts, 0

    def choose(self, games: Sequence[State], rng: np.random.Generator) -> Steps[list[int]]:
        import pyspiel

        moves = []
        for game in games:
            seed = int(rng.integers(2**31))
            evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
            simulations = max(2, self._playouts)  # Its first is the root's own.
            bot = pyspiel.MCTSBot(self._game, evaluator, UCT_C, simulations, MEGABYTES, True, seed, False)
            moves.append(bot.step(game.position))
            yield None
        return moves


class RolloutPlayer:
    def __init__(self, encoder: Encoder, playouts: int) -> None:
        self._encoder, self.work = encoder, 0
        self._settings = config.Search(method="puct", simulations=playouts, c_puct=C_PUCT, unvisited="draw")

    def choose(self, games: Sequence[State], rng: np.random.Generator) -> Steps[list[int]]:
        search = BatchedSearch(self._encoder, self._settings, len(games), rng)
        for slot, game in enumerate(games):
            search.start(slot, game)
        while len(search.finished()) < len(games):
            count = len(search.select_leaves())
            logits = 1e-3 * rng.random((count, self._encoder.rules.actions), np.float32)  # To break ties.
            search.expand(logits, np.array([_playout(leaf, rng) for leaf in search.leaves], np.float32))
            yield None
        return [search.take_result(slot).move for slot in range(len(games))]


def _playout(position: Position, rng: np.random.Generator) -> int:
    """Return the result of a random game, for the player to move."""
    game = State(position)
    while game.outcome is None:
        game.play(random_move(game.position, rng))
    return -game.outcome if position.current_player() else game.outcome
