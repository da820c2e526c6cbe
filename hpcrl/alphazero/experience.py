"""Finished games as arrays, and the positions that a trainer draws from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.game import Game, State
from hpcrl.nn.arrays import Floats


@dataclass(frozen=True)
class Games:
    """G games of P moves in all, one after another."""

    moves: NDArray[np.int16]  # [P]
    policies: NDArray[np.float16]  # [P, A]: the search's policy, or zeros for a move not to learn from.
    lengths: NDArray[np.int16]  # [G]
    outcomes: NDArray[np.int8]  # [G], for player 0
    values: NDArray[np.float16]  # [P]: the search's value for the mover, or NaN where there was no search.
    movers: NDArray[np.int8]  # [P]
    first_updates: NDArray[np.int64]  # [G]: the update of the network that began each.

    @classmethod
    def of(
        cls,
        played: Sequence[tuple[State, Sequence[Floats]]],
        actions: int,
        values: Sequence[float] | None = None,
        first_updates: Sequence[int] | None = None,
    ) -> Self:
        """Pack games, each with the policy of each of its moves. Recorded games have no more than that."""
        moves = [move for game, _ in played for move in game.moves]
        policies = [policy for _, of_game in played for policy in of_game]
        return cls(
            np.array(moves, np.int16),
            np.array(policies, np.float16).reshape(-1, actions),
            np.array([len(game.moves) for game, _ in played], np.int16),
            np.array([game.outcome or 0 for game, _ in played], np.int8),
            np.array(values or [math.nan] * len(moves), np.float16),
            np.array([mover for game, _ in played for mover in game.movers], np.int8),
            np.array(first_updates or [0] * len(played), np.int64),
        )

    @classmethod
    def joined(cls, parts: Iterable["Games"]) -> Self:
        listed = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in listed]) for field in fields(cls)))

    def without_targets(self, dropped: NDArray[np.bool_]) -> Self:
        """Return the same games, with nothing to learn from those that are `dropped` [G]."""
        return replace(self, policies=np.where(np.repeat(dropped, self.lengths)[:, None], 0, self.policies))

    def plies(self) -> NDArray[np.int16]:
        """Return [P]: how many moves of its game came before each."""
        starts = np.cumsum(self.lengths) - self.lengths
        return (np.arange(len(self.moves)) - np.repeat(starts, self.lengths)).astype(np.int16)

    def positions(self, game: Game, value_lambda: float = 1.0) -> dict[str, NDArray[Any]]:
        """Return a row for each move to learn from: the position before it, the policy and a value target."""
        kept = np.asarray(self.policies.any(1))
        targets = {"policy": self.policies[kept], "result": self.value_targets(value_lambda)[kept]}
        return {**game.encoding.positions(self, kept), **targets}

    def value_targets(self, value_lambda: float) -> NDArray[np.float16]:
        """Return [P]: each mover's TD(lambda) return over the searches' values (Sutton 1988)."""
        movers, values, targets = self.movers.tolist(), self.values.tolist(), []
        for length, outcome in zip(self.lengths.tolist()[::-1], self.outcomes.tolist()[::-1], strict=True):
            target, player = float(outcome), 0
            for _ in range(length):
                value, mover = values.pop(), movers.pop()
                if mover != player:
                    target, player = -target, mover
                if not math.isnan(value):
                    target += (1 - value_lambda) * (value - target)
                targets.append(target)
        return np.array(targets[::-1], np.float16)


def replay_columns(game: Game) -> dict[str, tuple[tuple[int, ...], Any]]:
    """Return the shapes and types of the rows of `Games.positions`."""
    return {**game.encoding.columns, "policy": ((game.actions,), np.float16), "result": ((), np.float16)}
