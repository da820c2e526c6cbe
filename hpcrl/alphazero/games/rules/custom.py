"""A game that the user has written as a class. docs/guide/own-game.md describes its methods."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcrl.alphazero.game import Floats
from hpcrl.alphazero.games.rules import checks
from hpcrl.alphazero.games.rules.base import Position, Rules, Symmetry, shape_for_networks
from hpcrl.alphazero.games.rules.symmetries import counterexample, keeps_the_start
from hpcrl.rl.lookup import look_up
from hpcrl.runtime.errors import UsageError

METHODS = "legal_actions", "play", "outcome", "observation"


class CustomPosition:
    def __init__(self, game: Any) -> None:
        self.game, self._outcome = game, game.outcome()

    def child(self, action: int) -> "CustomPosition":
        game = self.game.copy() if hasattr(self.game, "copy") else copy.deepcopy(self.game)
        game.play(action)
        return CustomPosition(game)

    def is_terminal(self) -> bool:
        return self._outcome is not None

    def current_player(self) -> int:
        return int(self.game.player)

    def legal_actions(self) -> list[int]:
        return list(map(int, self.game.legal_actions()))

    def returns(self) -> tuple[float, float]:
        return float(self._outcome), -float(self._outcome)

    def action_to_string(self, action: int) -> str:
        return str(self.game.action_name(action) if hasattr(self.game, "action_name") else action)

    def __str__(self) -> str:
        has_text = type(self.game).__str__ is not object.__str__
        return str(self.game if has_text else np.asarray(self.game.observation()))


class CustomRules(Rules):
    def __init__(self, game_id: str, game_class: type) -> None:
        checks.play_random_games(game_id, game_class)
        first = game_class()
        self.id, self.actions, self._start = game_id, int(first.actions), CustomPosition(first)
        self._own_shape = np.shape(first.observation())
        self.shape = shape_for_networks(self._own_shape, self.actions)
        self.symmetries = self._own_symmetries() if hasattr(first, "symmetries") else []

    def start(self) -> Position:
        return self._start

    def observe(self, position: Any, player: int) -> Floats:
        return np.asarray(position.game.observation(), np.float32).ravel()

    def position_of(self, given: object) -> Position | None:
        return CustomPosition(given) if isinstance(given, type(self._start.game)) else None

    def _own_symmetries(self) -> Sequence[Symmetry]:
        """Return what the game's method does to numbered entries, less the identity and any repeats."""
        numbers, actions = np.arange(math.prod(self.shape)), np.arange(self.actions)
        with checks.blaming(self.id, "symmetries"):
            pairs = self._start.game.symmetries(numbers.reshape(self._own_shape).copy(), actions.copy())
            turned = [Symmetry(*(np.ravel(part).astype(np.int64) for part in pair)) for pair in pairs]
        distinct = {}
        for number, symmetry in enumerate(turned):
            if not all(map(np.array_equal, map(np.sort, symmetry), (numbers, actions))):
                problem = "must only reorder the observation and the policy, and keep all of their entries"
                raise checks.misbehaviour(self.id, "symmetries", problem)
            # A game cannot show the image of a start that is not its own.
            moves = counterexample(self, symmetry) if keeps_the_start(self, symmetry.observation) else None
            if moves is not None:
                problem = f"gives a pair, number {number}, whose turned moves lead to another position"
                raise checks.misbehaviour(self.id, "symmetries", problem, moves)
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
