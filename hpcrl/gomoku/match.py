"""Single games between two players, who may forfeit, and the openings that they start from."""

import numpy as np

from hpcrl.alphazero.match import Player
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import BLACK, Rules
from hpcrl.runtime.comm.world import finish

OPENING_STONES = 2


def random_opening(rules: Rules, rng: np.random.Generator) -> list[int]:
    """Return a stone of each colour, anywhere but on the edge: the centre would favour black too much."""
    inner = np.arange(rules.area).reshape(rules.height, rules.width)[1:-1, 1:-1]
    return rng.choice(inner.ravel(), OPENING_STONES, replace=False).tolist()


class Forfeit(Exception):
    """A player gives up its game. The message completes 'It ...'."""


def play_out(game: Game, black: Player, white: Player, rng: np.random.Generator) -> str:
    """Play one game to its end. Returns how it was forfeited, if it was."""
    while game.outcome is None:
        is_black = game.colour == BLACK
        try:
            (move,) = finish((black if is_black else white).choose([game], rng))
        except Forfeit as forfeit:
            game.outcome = -1 if is_black else 1
            return f"{'black' if is_black else 'white'} {forfeit}"
        forbidden = game.forbidden(move)
        game.play(move)
        if forbidden:
            return f"black played {forbidden}"
    return ""
