"""Checking a user's game with random moves, so that a mistake is named before anything trains on it."""

import contextlib
import copy
import numbers
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero.games.rules.base import MOST_ACTIONS, MOST_MOVES, SAMPLE_GAMES, SAMPLE_MOVES
from hpcrl.runtime.errors import UsageError

MOVES_SHOWN = 60


class View(NamedTuple):
    """All that a game tells of its position. A finished one tells only its outcome."""

    outcome: int | None
    player: int | None = None
    legal_actions: tuple[int, ...] = ()
    observation: bytes = b""


def misbehaviour(game_id: str, method: str, problem: str, moves: Sequence[int] = ()) -> UsageError:
    where = f" The moves so far were {list(moves)}." if 0 < len(moves) <= MOVES_SHOWN else ""
    return UsageError(f"game.id={game_id}: {method} {problem}.{where}")


@contextlib.contextmanager
def blaming(game_id: str, method: str, moves: Sequence[int] = ()) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"raised {type(error).__name__}: {error}, at line {frame.lineno} of {frame.filename}"
        raise misbehaviour(game_id, method, problem, moves) from error


def play_random_games(game_id: str, game_class: type) -> None:
    """Raise a UsageError that names the first method to misbehave."""
    checker, rng = _Checker(game_id, game_class), np.random.default_rng(0)
    lengths: list[int] = []
    while len(lengths) < SAMPLE_GAMES and sum(lengths) < SAMPLE_MOVES:
        lengths.append(checker.play_one_game(rng))
    if min(lengths) == MOST_MOVES:
        raise misbehaviour(game_id, "outcome", f"is still None after {MOST_MOVES:,} random moves")


class _Checker:
    def __init__(self, game_id: str, game_class: type) -> None:
        self._id, self._class, self._moves = game_id, game_class, list[int]()
        game = self._new_game()
        actions: Any = getattr(game, "actions", None)
        self._actions: int = actions
        is_count = _is_whole(self._actions) and 1 <= self._actions <= MOST_ACTIONS
        self._require(
            is_count, "actions", f"must be their number, up to {MOST_ACTIONS:,}, not {self._actions!r}"
        )
        self._shape: tuple[int, ...] | None = None
        self._first = self._view(game)
        self._require(self._first.outcome is None, "outcome", "must be None until the game is over")

    def play_one_game(self, rng: np.random.Generator) -> int:
        """Make each move twice, on a copy and on the game itself. Return the number of moves."""
        self._moves = []
        game = self._new_game()
        view = self._view(game)
        self._require(view == self._first, "__init__", "must give every new game the same start")
        while view.outcome is None and len(self._moves) < MOST_MOVES:
            with blaming(self._id, "copy", self._moves):
                twin = game.copy() if hasattr(game, "copy") else copy.deepcopy(game)
            is_equal = isinstance(twin, self._class) and self._view(twin) == view
            self._require(is_equal, "copy", "must return an equal game, which looking does not change")
            self._moves.append(view.legal_actions[rng.integers(len(view.legal_actions))])
            self._play(twin)
            is_apart = self._view(game) == view
            self._require(is_apart, "copy", "must share nothing that play changes. Set that in __init__")
            self._play(game)
            view = self._view(game)
            self._require(view == self._view(twin), "play", "gave two results for one move. Leave chance out")
        return len(self._moves)

    def _new_game(self) -> Any:
        with blaming(self._id, "__init__"):
            return self._class()

    def _play(self, game: Any) -> None:
        with blaming(self._id, "play", self._moves):
            result = game.play(self._moves[-1])
        is_in_place = result is game or not isinstance(result, self._class)
        self._require(is_in_place, "play", "must change the game, and not return a new one")

    def _view(self, game: Any) -> View:
        with blaming(self._id, "outcome", self._moves):
            outcome = game.outcome()
        if outcome is not None:
            is_result = _is_number(outcome) and outcome in (1, 0, -1)
            self._require(is_result, "outcome", f"must be None, or 1, 0 or -1 for player 0, not {outcome!r}")
            return View(int(outcome))
        with blaming(self._id, "player", self._moves):
            player = game.player
        self._require(_is_whole(player) and player in (0, 1), "player", f"must be 0 or 1, not {player!r}")
        return View(None, int(player), self._legal_actions(game), self._observation(game))

    def _legal_actions(self, game: Any) -> tuple[int, ...]:
        with blaming(self._id, "legal_actions", self._moves):
            legal = list(game.legal_actions())
        self._require(bool(legal), "legal_actions", "is empty before the end. Add a move that passes")
        for action in legal:
            if not (_is_whole(action) and 0 <= action < self._actions):
                problem = f"must give numbers from 0 to {self._actions - 1}, not {action!r}"
                raise misbehaviour(self._id, "legal_actions", problem, self._moves)
        self._require(len(set(legal)) == len(legal), "legal_actions", "must list actions once, not a mask")
        return tuple(sorted(map(int, legal)))

    def _observation(self, game: Any) -> bytes:
        with blaming(self._id, "observation", self._moves):
            array = np.asarray(game.observation(), np.float32)
        self._require(array.size > 0 and np.isfinite(array).all(), "observation", "must be finite numbers")
        self._shape = array.shape if self._shape is None else self._shape
        problem = f"changed its shape from {list(self._shape)} to {list(array.shape)}"
        self._require(array.shape == self._shape, "observation", problem)
        return array.tobytes()

    def _require(self, condition: Any, method: str, problem: str) -> None:
        if not condition:
            raise misbehaviour(self._id, method, problem, self._moves)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_whole(value: object) -> bool:
    return _is_number(value) and isinstance(value, numbers.Integral)
