"""Calling a user's game, so that any mistake is named with its method and the moves that lead to it."""

import contextlib
import copy
import numbers
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero.games.rules.base import MOST_ACTIONS, MOST_MOVES, SAMPLE_GAMES, SAMPLE_MOVES
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import UsageError

GIVEN = -1  # As a first move, it stands for the unknown ones of an object that the user handed over.

Moves = Sequence[int]


class View(NamedTuple):
    """All that a game tells of its position. A finished one tells only its outcome."""

    outcome: int | None
    player: int | None = None
    legal_actions: tuple[int, ...] = ()
    observation: bytes = b""


class Checker:
    """Each method calls the game's own and checks the answer. `moves` are those that led to `game`."""

    def __init__(self, game_id: str, game_class: type) -> None:
        self._id, self._class = game_id, game_class
        game = self.new_game()
        actions: Any = getattr(game, "actions", None)
        if not (_is_whole(type(actions)) and 1 <= actions <= MOST_ACTIONS):
            raise self.mistake("actions", f"must be their number, up to {MOST_ACTIONS:,}, not {actions!r}")
        self.actions = int(actions)
        if self.outcome(game, ()) is not None:
            raise self.mistake("outcome", "must be None until the game is over")
        with self.blaming("observation"):
            self.shape = np.shape(game.observation())

    def mistake(self, method: str, problem: str, moves: Moves = ()) -> UsageError:
        where = f" The moves so far were {list(moves)}." if moves else ""
        if moves and moves[0] == GIVEN:
            where = f" The moves since the game that you gave were {list(moves[1:])}."
        return UsageError(f"game.id={self._id}: {method} {problem}.{where}")

    def raised(self, method: str, error: Exception, moves: Moves) -> UsageError:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"raised {type(error).__name__}: {error}, at line {frame.lineno} of {frame.filename}"
        return self.mistake(method, problem, moves)

    @contextlib.contextmanager
    def blaming(self, method: str, moves: Moves = ()) -> Iterator[None]:
        """The methods of a search's every step catch for themselves, which is faster."""
        try:
            yield
        except Exception as error:
            raise self.raised(method, error, moves) from error

    def new_game(self) -> Any:
        with self.blaming("__init__"):
            return self._class()

    def copy(self, game: Any, moves: Moves) -> Any:
        try:
            twin = game.copy() if hasattr(game, "copy") else copy.deepcopy(game)
        except Exception as error:
            raise self.raised("copy", error, moves) from error
        if not isinstance(twin, self._class):
            raise self.mistake("copy", "must return an equal game", moves)
        return twin

    def play(self, game: Any, moves: Moves) -> None:
        """Make the last of the moves."""
        try:
            result = game.play(moves[-1])
        except Exception as error:
            raise self.raised("play", error, moves) from error
        if result is not game and isinstance(result, self._class):
            raise self.mistake("play", "must change the game, and not return a new one", moves)

    def outcome(self, game: Any, moves: Moves) -> int | None:
        try:
            outcome = game.outcome()
        except Exception as error:
            raise self.raised("outcome", error, moves) from error
        if outcome is None:
            return None
        if not (_is_number(type(outcome)) and outcome in (1, 0, -1)):
            raise self.mistake("outcome", f"must be None, or 1, 0 or -1 for player 0, not {outcome!r}", moves)
        return int(outcome)

    def player(self, game: Any, moves: Moves) -> int:
        try:
            player = game.player
        except Exception as error:
            raise self.raised("player", error, moves) from error
        if not (_is_whole(type(player)) and player in (0, 1)):
            raise self.mistake("player", f"must be 0 or 1, not {player!r}", moves)
        return int(player)

    def legal_actions(self, game: Any, moves: Moves) -> list[int]:
        try:
            legal = list(game.legal_actions())
        except Exception as error:
            raise self.raised("legal_actions", error, moves) from error
        if not legal:
            raise self.mistake("legal_actions", "is empty before the end. Add a move that passes", moves)
        kinds = set(map(type, legal))  # A loop in Python over the actions would cost more than most rules.
        if not all(map(_is_whole, kinds)) or min(legal) < 0 or max(legal) >= self.actions:
            wrong = next(a for a in legal if not (_is_whole(type(a)) and 0 <= a < self.actions))
            problem = f"must give numbers from 0 to {self.actions - 1}, not {wrong!r}"
            raise self.mistake("legal_actions", problem, moves)
        if len(set(legal)) < len(legal):
            raise self.mistake("legal_actions", "must list actions once, not a mask", moves)
        return legal if kinds == {int} else list(map(int, legal))

    def observation(self, game: Any, moves: Moves) -> Floats:
        try:
            array = np.asarray(game.observation(), np.float32)
        except Exception as error:
            raise self.raised("observation", error, moves) from error
        if not (array.size and np.isfinite(array).all()):
            raise self.mistake("observation", "must be finite numbers", moves)
        if array.shape != self.shape:
            problem = f"changed its shape from {list(self.shape)} to {list(array.shape)}"
            raise self.mistake("observation", problem, moves)
        return array

    def view(self, game: Any, moves: Moves) -> View:
        if (outcome := self.outcome(game, moves)) is not None:
            return View(outcome)
        player, legal = self.player(game, moves), tuple(sorted(self.legal_actions(game, moves)))
        return View(None, player, legal, self.observation(game, moves).tobytes())

    def play_twice(self, game: Any, before: View, moves: Moves) -> View:
        """Make the last of the moves on a copy and on the game itself, and return what both then show."""
        earlier = moves[:-1]
        twin = self.copy(game, earlier)
        if self.view(twin, earlier) != before:
            raise self.mistake("copy", "must return an equal game, which looking does not change", earlier)
        self.play(twin, moves)
        if self.view(game, earlier) != before:
            raise self.mistake("copy", "must share nothing that play changes. Set that in __init__", moves)
        self.play(game, moves)
        after = self.view(game, moves)
        if after != self.view(twin, moves):
            raise self.mistake("play", "gave two results for one move. Leave chance out", moves)
        return after

    def play_random_games(self) -> None:
        """Raise a UsageError that names the first method to misbehave."""
        rng, first = np.random.default_rng(0), self.view(self.new_game(), ())
        lengths: list[int] = []
        while len(lengths) < SAMPLE_GAMES and sum(lengths) < SAMPLE_MOVES:
            game, moves = self.new_game(), list[int]()
            if (view := self.view(game, moves)) != first:
                raise self.mistake("__init__", "must give every new game the same start")
            while view.outcome is None and len(moves) < MOST_MOVES:
                moves.append(view.legal_actions[rng.integers(len(view.legal_actions))])
                view = self.play_twice(game, view, moves)
            lengths.append(len(moves))
        if min(lengths) == MOST_MOVES:
            raise self.mistake("outcome", f"is still None after {MOST_MOVES:,} random moves")


def _is_number(kind: type) -> bool:
    return kind is int or (issubclass(kind, numbers.Real) and kind is not bool)


def _is_whole(kind: type) -> bool:
    return kind is int or (issubclass(kind, numbers.Integral) and kind is not bool)
