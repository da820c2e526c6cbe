"""Finished games as arrays, and the positions that a trainer draws from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.network.planes import Floats


@dataclass(frozen=True)
class Games:
    """G games of P moves in all, one after another."""

    moves: NDArray[np.int16]  # [P]
    policies: NDArray[np.float16]  # [P, A]: the search's policy, or zeros for a move not to learn from.
    lengths: NDArray[np.int16]  # [G]
    outcomes: NDArray[np.int8]  # [G], for black
    values: NDArray[np.float16] | None = None  # [P]: the search's value for the mover, or NaN.

    @classmethod
    def of(
        cls, played: Sequence[tuple[Game, Sequence[Floats]]], area: int, values: Sequence[float] | None = None
    ) -> Self:
        return cls(
            np.array([move for game, _ in played for move in game.moves], np.int16),
            np.array([policy for _, policies in played for policy in policies], np.float16).reshape(-1, area),
            np.array([len(game.moves) for game, _ in played], np.int16),
            np.array([game.outcome or 0 for game, _ in played], np.int8),
            None if values is None else np.array(values, np.float16),
        )

    def known_values(self) -> list[float]:
        """Recorded games have none, nor have those in an older checkpoint."""
        return [math.nan] * len(self.moves) if self.values is None else self.values.tolist()

    @classmethod
    def joined(cls, parts: Iterable["Games"]) -> Self:
        listed = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in listed]) for field in fields(cls)))

    def positions(self, value_lambda: float = 1.0) -> dict[str, NDArray[Any]]:
        """Return a row for each move to learn from: the board before it, the policy, and the value target."""
        game = np.repeat(np.arange(len(self.lengths)), self.lengths)
        ply = (np.arange(len(game)) - (np.cumsum(self.lengths) - self.lengths)[game]).astype(np.int16)
        final = np.zeros((len(self.lengths), self.policies.shape[1]), np.int16)
        final[game, self.moves] = ply + 1
        kept = self.policies.any(1)
        boards = final[game[kept]]
        stones = np.where(boards <= ply[kept, None], boards, 0)
        result = self._value_targets(value_lambda)[kept]
        return {"stones": stones, "ply": ply[kept], "policy": self.policies[kept], "result": result}

    def _value_targets(self, value_lambda: float) -> NDArray[np.float16]:
        """Return TD(lambda) returns over the searches' values (Sutton 1988), for each mover."""
        values, targets = self.known_values(), []
        for length, outcome in zip(self.lengths.tolist()[::-1], self.outcomes.tolist()[::-1], strict=True):
            target = float(-outcome if length % 2 else outcome)
            for _ in range(length):
                target, value = -target, values.pop()
                if not math.isnan(value):
                    target += (1 - value_lambda) * (value - target)
                targets.append(target)
        return np.array(targets[::-1], np.float16)


def position_columns(area: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    return {
        "stones": ((area,), np.int16),
        "ply": ((), np.int16),
        "policy": ((area,), np.float16),
        "result": ((), np.float16),
    }
