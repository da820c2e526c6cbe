"""Rules and positions as the search sees them. The names of a position's methods are OpenSpiel's."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats

MOST_ACTIONS = 2**15 - 1  # Moves are stored in 16 bits.
MOST_MOVES = 2000  # A longer game is a draw.
SAMPLE_GAMES, SAMPLE_MOVES = 40, 4000  # Random games at start-up end at whichever comes first.


class Position(Protocol):
    """It is never changed, so trees share it."""

    def child(self, action: int, /) -> Self: ...

    def is_terminal(self) -> bool: ...

    def current_player(self) -> int: ...

    def legal_actions(self) -> Sequence[int]: ...

    def returns(self) -> Sequence[float]:
        """Return both players' scores at the end."""

    def action_to_string(self, action: int, /) -> str: ...


class Symmetry(NamedTuple):
    """Where each number of a turned observation, and each action's probability, is taken from."""

    observation: NDArray[np.int64]
    actions: NDArray[np.int64]


class Rules(Protocol):
    id: str
    actions: int
    shape: tuple[int, ...]  # Of an observation, as `shape_for_networks` gives it.
    symmetries: Sequence[Symmetry]  # All but the identity.
    is_compiled: bool  # It is one of OpenSpiel's games in C++.

    def __hash__(self) -> int:
        return id(self)  # What is worked out from the rules is cached by them.

    def start(self) -> Position: ...

    def observe(self, position: Any, player: int) -> Floats:
        """Return a flat observation, which is valid until the next call."""

    def position_of(self, given: object) -> Position | None:
        """Return the position of an object of the game's own kind, or None for anything else."""


def shape_for_networks(shape: Sequence[int], actions: int) -> tuple[int, ...]:
    """Return [planes, height, width] for an observation of a board, and [features] for any other."""
    side = math.isqrt(actions)
    if len(shape) == 2 and shape[1] == actions == side**2:  # Planes whose rows are laid end to end.
        return shape[0], side, side
    if len(shape) == 2:
        return 1, *shape
    return tuple(shape) if len(shape) == 3 else (math.prod(shape),)


def outcome_of(position: Position) -> int:
    """Return 1, 0 or -1 for player 0. The margin does not count."""
    first, second = position.returns()
    return (first > second) - (first < second)


class State:
    """One game with its moves, as `alphazero.game.State`."""

    def __init__(self, position: Position, moves: Iterable[int] = ()) -> None:
        self.position = position
        self.moves: list[int] = []
        self.movers: list[int] = []
        self.outcome = outcome_of(position) if position.is_terminal() else None
        for move in moves:
            self.play(int(move))

    @property
    def player(self) -> int:
        return self.position.current_player()

    def play(self, move: int) -> None:
        self.movers.append(self.player)
        self.moves.append(move)
        self.position = self.position.child(move)
        if self.position.is_terminal():
            self.outcome = outcome_of(self.position)
        elif len(self.moves) >= MOST_MOVES:
            self.outcome = 0


def random_move(position: Position, rng: np.random.Generator) -> int:
    legal = position.legal_actions()
    return legal[int(rng.random() * len(legal))]


@functools.cache
def sample_games(rules: Rules) -> list[list[int]]:
    """Return the moves of some random games, the same on every rank."""
    rng, games = np.random.default_rng(0), list[list[int]]()
    while len(games) < SAMPLE_GAMES and sum(map(len, games)) < SAMPLE_MOVES:
        game = State(rules.start())
        while game.outcome is None:
            game.play(random_move(game.position, rng))
        games.append(game.moves)
    return games


def positions_before(rules: Rules, moves: Iterable[int]) -> list[Position]:
    """Return the position before each move."""
    positions = [rules.start()]
    for move in moves:
        positions.append(positions[-1].child(move))
    return positions[:-1]
