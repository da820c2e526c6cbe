"""A recorded game, whatever its format, and its replay under the rules."""

from dataclasses import dataclass, field
from typing import Self

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import RULE_NUMBERS, STANDARD, Rules
from hpcrl.gomoku.config import LARGEST_BOARD, SMALLEST_BOARD
from hpcrl.runtime.errors import UsageError

Point = tuple[int, int]  # Column and row, from zero at the top left.


class InvalidRecord(UsageError):
    def __init__(self, source: str, line: int, problem: str) -> None:
        super().__init__(f"{source}, line {line}: {problem}.")


def name_of(point: Point) -> str:
    """Return pos notation, in which (7, 7) is h8."""
    return f"{chr(ord('a') + point[0])}{point[1] + 1}"


def point_of(index: int, rules: Rules) -> Point:
    return index % rules.width, index // rules.width


def check_size(width: int, height: int, source: str, line: int) -> None:
    if not (SMALLEST_BOARD <= width <= LARGEST_BOARD and SMALLEST_BOARD <= height <= LARGEST_BOARD):
        sizes = f"{SMALLEST_BOARD} to {LARGEST_BOARD}"
        raise InvalidRecord(
            source, line, f"the board is {width}x{height}, and its sides must be from {sizes}"
        )


@dataclass(frozen=True)
class Record:
    width: int
    height: int
    moves: tuple[Point, ...]  # Alternating from black.
    rule: str | None = None  # freestyle, standard, renju or caro, where the file says.
    black: str = ""
    white: str = ""
    outcome: int | None = None  # For black, where the file says.
    comment: str = ""
    source: str = field(default="", compare=False)
    lines: tuple[int, ...] = field(default=(), compare=False)  # Of each move in the source.

    @classmethod
    def of(cls, game: Game, black: str, white: str, comment: str = "") -> Self:
        rules = game.rules
        rule = next(name for name, number in RULE_NUMBERS.items() if number == rules.rule)
        moves = tuple(point_of(move, rules) for move in game.moves)
        return cls(rules.width, rules.height, moves, rule, black, white, game.outcome, comment)

    def replay(self, assumed: str = "freestyle", connect: int = 5) -> Game:
        """Play the moves. Without a rule of its own, a game that outlasts the assumed one is standard."""
        number = RULE_NUMBERS.get(self.rule or assumed, STANDARD)  # Caro differs only in a blocked five.
        try:
            return self._replay(Rules(self.width, self.height, connect, number))
        except InvalidRecord:
            if self.rule or number == STANDARD:
                raise
            return self._replay(Rules(self.width, self.height, connect, STANDARD))

    def _replay(self, rules: Rules) -> Game:
        game = Game(rules)
        for number, (x, y) in enumerate(self.moves):
            if not (0 <= x < self.width and 0 <= y < self.height):
                problem = f"is off the {self.width}x{self.height} board"
            elif game.stones[y * self.width + x]:
                problem = f"is on {name_of((x, y))}, which is taken"
            elif game.outcome:  # Not every judge calls a draw when ours does.
                problem = "comes after the end of the game"
            else:
                game.play(y * self.width + x)
                continue
            raise InvalidRecord(
                self.source, self.lines[number] if self.lines else 1, f"move {number + 1} {problem}"
            )
        return game
