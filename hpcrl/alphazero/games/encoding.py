"""Positions as a network's inputs, and as rows of the replay window."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.games.rules.base import Position, Rules, State, positions_before, sample_games
from hpcrl.nn.arrays import Floats
from hpcrl.rl.replay import Rows

LARGEST_HALF = 256  # Inputs whose sizes are within this factor of 1 are stored in half precision.


class Encoder:
    """An `alphazero.game.Encoding`, whose methods are described there.

    An input has the mover, as 1 or -1, and then the observation. On a board the mover is a plane.
    If there is an action for each point, and perhaps one more, a last plane shows which are legal.
    `input_orders` and `action_orders` are the game's symmetries, with the identity first.
    """

    def __init__(self, rules: Rules) -> None:
        self.rules, self.points = rules, math.prod(rules.shape[1:])
        self.has_point_actions = len(rules.shape) == 3 and rules.actions - self.points in (0, 1)
        self.shape = rules.shape[0] + 1 + self.has_point_actions, *rules.shape[1:]
        self._observed = slice(self.points, self.points + math.prod(rules.shape))
        self.input_orders, self.action_orders = self._orders()
        self.symmetries = len(self.input_orders)
        self.columns: Mapping[str, tuple[tuple[int, ...], DTypeLike]] = {
            "inputs": (self.input_orders.shape[1:], self._stored_type()),
            "legal": ((rules.actions,), np.bool_),
        }

    def encode(self, positions: Sequence[Position]) -> tuple[Floats, NDArray[np.bool_]]:
        """Return flat inputs [N, ...] and the legal actions [N, A]."""
        inputs = np.empty((len(positions), math.prod(self.shape)), np.float32)
        movers = [position.current_player() for position in positions]
        for row, position, mover in zip(inputs[:, self._observed], positions, movers, strict=True):
            row[:] = self.rules.observe(position, mover)
        inputs[:, : self.points] = 1 - 2 * np.array(movers)[:, None]
        actions = [position.legal_actions() for position in positions]
        legal = np.zeros((len(positions), self.rules.actions), np.bool_)
        rows = np.repeat(np.arange(len(positions)), np.fromiter(map(len, actions), np.int64))
        legal[rows, np.fromiter(itertools.chain.from_iterable(actions), np.int64)] = True
        if self.has_point_actions:
            inputs[:, -self.points :] = legal[:, : self.points]
        return inputs, legal

    def inputs(self, openings: Sequence[Sequence[int]]) -> Floats:
        inputs, _ = self.encode([State(self.rules.start(), moves).position for moves in openings])
        return inputs.reshape(-1, *self.shape)

    def positions(self, games: Games, kept: NDArray[np.bool_]) -> Rows:
        played = np.split(games.moves, np.cumsum(games.lengths)[:-1])
        positions = (
            position for moves in played for position in positions_before(self.rules, moves.tolist())
        )
        inputs, legal = self.encode(list(itertools.compress(positions, kept)))
        return {"inputs": inputs, "legal": legal}

    def examples(self, rows: Rows, symmetries: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
        inputs = np.take_along_axis(rows["inputs"], self.input_orders[symmetries], axis=1)
        actions = self.action_orders[symmetries]
        policies, legal = (np.take_along_axis(rows[name], actions, axis=1) for name in ("policy", "legal"))
        return inputs.reshape(-1, *self.shape), policies, ~legal

    def permutations(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.input_orders, self.action_orders

    @functools.cached_property
    def largest(self) -> Floats:
        """The largest size of each plane or feature in random games."""
        games = (positions_before(self.rules, moves) for moves in sample_games(self.rules))
        sizes = np.max([np.abs(self.encode(positions)[0]).max(0) for positions in games], axis=0)
        return sizes.reshape(self.shape[0], -1).max(1)

    def _stored_type(self) -> type[np.floating]:
        """Random games need not show the sizes that a game in Python reaches later."""
        is_moderate = (self.largest == 0) | (abs(np.log(self.largest + 1e-30)) <= math.log(LARGEST_HALF))
        return np.float16 if self.rules.is_compiled and is_moderate.all() else np.float32

    def _orders(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        input_orders, action_orders = [np.arange(math.prod(self.shape))], [np.arange(self.rules.actions)]
        for observation, actions in self.rules.symmetries:
            parts = [np.arange(self.points), self.points + observation]
            if self.has_point_actions:
                if actions[: self.points].max() >= self.points:  # The plane could not follow it.
                    continue
                parts.append(self._observed.stop + actions[: self.points])
            input_orders.append(np.concatenate(parts))
            action_orders.append(actions)
        return np.stack(input_orders), np.stack(action_orders)


encoder_of = functools.cache(Encoder)
