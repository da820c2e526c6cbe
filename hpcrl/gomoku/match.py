"""Single games between two players, who may forfeit."""

import numpy as np

from hpcrl.alphazero.match import Player
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import BLACK
from hpcrl.runtime.comm.group import finish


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
