"""A game that the user has written as a class. The manual's page on board games lists its methods."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcrl.alphazero.games.rules import checks
from hpcrl.alphazero.games.rules.base import Position, Rules, Symmetry, shape_for_networks
from hpcrl.alphazero.games.rules.symmetries import counterexample, keeps_the_start
from hpcrl.nn.arrays import Floats
from hpcrl.rl.lookup import look_up
from hpcrl.runtime.errors import UsageError

METHODS = "legal_actions", "play", "outcome", "observation"
PLAY_TWICE_EVERY = 61  # Moves. That shows chance and shared copies. A prime keeps in step with no batch.


class CustomPosition:
    """Every answer of the game is checked, since a search reaches positions that random games never do."""

    def __init__(self, rules: "CustomRules", game: Any, moves: tuple[int, ...]) -> None:
        self._rules, self._checker, self.game, self._moves = rules, rules.checker, game, moves
        self._outcome = self._checker.outcome(game, moves)
        self._player: int | None = None
        self._legal: list[int] | None = None

    def child(self, action: int) -> "CustomPosition":
        checker, moves = self._checker, (*self._moves, action)
        if self.is_terminal() or action not in self.legal_actions():  # Only a replay gets here.
            problem = (
                f"led elsewhere when the same moves were made again, and {action} is no longer legal. "
                "Leave chance out, let copies share nothing, and keep the rules as they are during a run"
            )
            raise checker.mistake("play", problem, self._moves)
        game = checker.copy(self.game, self._moves)
        if next(self._rules.moves_made) % PLAY_TWICE_EVERY:
            checker.play(game, moves)
        else:
            checker.play_twice(game, checker.view(self.game, self._moves), moves)
        return CustomPosition(self._rules, game, moves)

    def is_terminal(self) -> bool:
        return self._outcome is not None

    def current_player(self) -> int:
        if self._player is None:
            self._player = self._checker.player(self.game, self._moves)
        return self._player

    def legal_actions(self) -> list[int]:
        if self._legal is None:
            self._legal = self._checker.legal_actions(self.game, self._moves)
        return self._legal

    def observation(self) -> Floats:
        return self._checker.observation(self.game, self._moves)

    def returns(self) -> tuple[float, float]:
        assert self._outcome is not None
        return self._outcome, -self._outcome

    def action_to_string(self, action: int) -> str:
        with self._checker.blaming("action_name", self._moves):
            return str(self.game.action_name(action) if hasattr(self.game, "action_name") else action)

    def __str__(self) -> str:
        has_text = type(self.game).__str__ is not object.__str__
        with self._checker.blaming("__str__" if has_text else "observation", self._moves):
            return str(self.game if has_text else np.asarray(self.game.observation()))


class CustomRules(Rules):
    is_compiled = False

    def __init__(self, game_id: str, game_class: type) -> None:
        checker = self.checker = checks.Checker(game_id, game_class)
        checker.play_random_games()
        self.id, self.actions, self.moves_made = game_id, checker.actions, itertools.count(1)
        self._start = CustomPosition(self, checker.new_game(), ())
        self.shape = shape_for_networks(checker.shape, self.actions)
        self.symmetries = self._own_symmetries() if hasattr(self._start.game, "symmetries") else []

    def start(self) -> Position:
        return self._start

    def observe(self, position: Any, player: int) -> Floats:
        return position.observation().ravel()

    def position_of(self, given: object) -> Position | None:
        is_game = isinstance(given, type(self._start.game))
        return CustomPosition(self, given, (checks.GIVEN,)) if is_game else None

    def _own_symmetries(self) -> Sequence[Symmetry]:
        """Return what the game's method does to numbered entries, less the identity and any repeats."""
        numbers, actions = np.arange(math.prod(self.shape)), np.arange(self.actions)
        with self.checker.blaming("symmetries"):
            pairs = self._start.game.symmetries(numbers.reshape(self.checker.shape).copy(), actions.copy())
            turned = [Symmetry(*(np.ravel(part).astype(np.int64) for part in pair)) for pair in pairs]
        distinct = {}
        for number, symmetry in enumerate(turned):
            if not all(map(np.array_equal, map(np.sort, symmetry), (numbers, actions))):
                problem = "must only reorder the observation and the policy, and keep all of their entries"
                raise self.checker.mistake("symmetries", problem)
            # A game cannot show the image of a start that is not its own.
            moves = counterexample(self, symmetry) if keeps_the_start(self, symmetry.observation) else None
            if moves is not None:
                problem = f"gives a pair, number {number}, whose turned moves lead to another position"
                raise self.checker.mistake("symmetries", problem, moves)
            distinct[np.concatenate(symmetry).tobytes()] = symmetry
        distinct.pop(np.concatenate([numbers, actions]).tobytes(), None)
        return list(distinct.values())


def custom_rules(game_id: str) -> CustomRules:
    """An id may come from a model file, so nothing is called before it is seen to be a game."""
    if game_id.partition(":")[0].endswith(".__main__"):
        raise UsageError(f"game.id={game_id} names a program. Put the class in a plain module.")
    found = look_up("game.id", game_id, {})
    if not isinstance(found, type):
        raise UsageError(f"game.id={game_id} is not a class.")
    if missing := [name for name in METHODS if not callable(getattr(found, name, None))]:
        raise UsageError(f"game.id={game_id} has no method {', '.join(missing)}, which a game needs.")
    return _rules_of(game_id, found)


_rules_of = functools.cache(CustomRules)  # By the class too, which a notebook may define again.
