"""One game, move by move, on top of the compiled rules."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from hpcrl.gomoku.board import rules as kernels
from hpcrl.gomoku.board.rules import BLACK, BLOCKED, RENJU, RULE_NUMBERS, Rules
from hpcrl.gomoku.config import Board

RENJU_DRAW_STONES = 200  # Where Gomocup's judge calls a draw on 15x15.
_FORBIDDEN = {
    kernels.OVERLINE: "an overline",
    kernels.DOUBLE_FOUR: "a double four",
    kernels.DOUBLE_THREE: "a double three",
}


def rules_of(board: Board) -> Rules:
    return Rules(board.size, board.size, board.connect, RULE_NUMBERS[board.rule])


class Game:
    def __init__(self, rules: Rules, moves: Iterable[int] = ()) -> None:
        self.rules = rules
        self.stones = np.zeros(rules.area, np.int16)
        self.ply = 0  # The number of the last move.
        self.moves: list[int] = []
        self.outcome: int | None = None  # For black, once the game is over: 1, 0 or -1.
        self._last_ply = RENJU_DRAW_STONES if rules == (15, 15, 5, RENJU) else rules.area
        for point in moves:
            self.play(int(point))

    @classmethod
    def from_stones(
        cls, rules: Rules, own: Sequence[int], other: Sequence[int], blocked: Sequence[int] = ()
    ) -> Self:
        """Set up any position for the player of `own`, who is black unless behind in stones. Oldest first."""
        game = cls(rules)
        game.ply = 2 * len(other) - 1 if len(own) < len(other) else 2 * len(own)
        for newest, points in ((game.ply - 1, own), (game.ply, other)):
            game.stones[list(points)] = newest - 2 * np.arange(len(points))[::-1]
        game.stones[list(blocked)] = BLOCKED
        game._last_ply = game.ply + int((game.stones == 0).sum())
        return game

    @property
    def colour(self) -> int:
        """The colour to move."""
        return (self.ply + 1) & 1

    @property
    def player(self) -> int:
        """0 if black is to move, and 1 if white is."""
        return self.ply % 2

    @property
    def movers(self) -> list[int]:
        return [number % 2 for number in range(len(self.moves))]

    def forbidden(self, point: int) -> str | None:
        """Return what makes an empty point forbidden to the player to move, if anything does."""
        if self.rules.rule != RENJU or self.colour != BLACK:
            return None
        return _FORBIDDEN.get(kernels.classify_renju_move(self.rules, self.stones, point))

    def play(self, point: int) -> None:
        """Put down the next stone. A forbidden move loses."""
        if not 0 <= point < len(self.stones) or self.stones[point]:
            raise ValueError(f"point {point} is taken or off the board")
        colour, forbidden = self.colour, self.forbidden(point)
        self.ply += 1
        self.stones[point] = self.ply
        self.moves.append(point)
        if forbidden:
            self.outcome = -1
        elif kernels.wins(self.rules, self.stones, point, colour):
            self.outcome = 1 if colour == BLACK else -1
        else:
            self.outcome = 0 if self.ply >= self._last_ply else None

    def undo(self) -> None:
        self.stones[self.moves.pop()] = 0
        self.ply -= 1
        self.outcome = None
