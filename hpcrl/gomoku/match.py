"""Games between two players, from paired openings: each opening is played once with either colour."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import BLACK, Rules
from hpcrl.gomoku.engine.players import Player
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.world import Loop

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


@dataclass(frozen=True)
class Tally:
    wins: int
    draws: int
    losses: int

    @classmethod
    def of(cls, results: Iterable[int]) -> Self:
        listed = list(results)
        return cls(listed.count(1), listed.count(0), listed.count(-1))

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> float:
        return (self.wins + self.draws / 2) / self.games

    @property
    def is_sweep(self) -> bool:
        return self.wins == self.games

    def __str__(self) -> str:
        return f"{self.wins}-{self.draws}-{self.losses}"


class Match:
    """The first player has black in the even games. The moves so far are all of its state."""

    def __init__(self, rules: Rules, moves: Sequence[Sequence[int]]) -> None:
        self.games = [Game(rules, played) for played in moves]

    @classmethod
    def from_openings(cls, rules: Rules, openings: Iterable[Sequence[int]]) -> Self:
        return cls(rules, [opening for opening in openings for _ in range(2)])

    @property
    def moves(self) -> list[list[int]]:
        return [game.moves for game in self.games]

    @property
    def over(self) -> bool:
        return all(game.outcome is not None for game in self.games)

    def results(self) -> list[int]:
        """Return 1, 0 or -1 for the first player in each game."""
        return [(game.outcome or 0) * (-1 if number % 2 else 1) for number, game in enumerate(self.games)]

    def advance(self, first: Player, second: Player, rng: np.random.Generator) -> Loop:
        """Let each player move once in the games where it is its turn."""
        for side, player in enumerate((first, second)):
            waiting = [
                game
                for number, game in enumerate(self.games)
                if game.outcome is None and (game.colour == BLACK) == (number % 2 == side)
            ]
            if waiting:
                for game, move in zip(waiting, (yield from player.choose(waiting, rng)), strict=True):
                    game.play(move)
