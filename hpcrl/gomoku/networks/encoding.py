"""Positions as rows of the replay window. The methods are described in `alphazero.game.Encoding`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero import game
from hpcrl.alphazero.experience import Games
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.planes import Planes, Points, encode_batch, plane_permutation, symmetries
from hpcrl.rl.replay import Rows


class BoardEncoding(game.Encoding):
    """A row holds the number of each point's stone. Its planes are worked out whenever it is drawn."""

    def __init__(self, rules: Rules, architecture: Architecture) -> None:
        self._rules, self._history, self.planes = rules, architecture.history, architecture.planes
        self._symmetry_table = symmetries(rules.width, rules.height)
        self.symmetries = len(self._symmetry_table)
        self.columns = {"stones": ((rules.area,), np.min_scalar_type(rules.area)), "ply": ((), np.int16)}

    def inputs(self, openings: Sequence[Sequence[int]]) -> Planes:
        stones = np.zeros((len(openings), self._rules.area), np.int16)
        for board, moves in zip(stones, openings, strict=True):
            board[moves] = np.arange(1, len(moves) + 1)
        upright = self._symmetry_table[np.zeros(len(stones), int)]
        return encode_batch(self.planes, self._rules, stones, stones.max(1), upright)

    def positions(self, games: Games, kept: NDArray[np.bool_]) -> Rows:
        owners, plies = np.repeat(np.arange(len(games.lengths)), games.lengths), games.plies()
        final = np.zeros((len(games.lengths), self._rules.area), np.int16)
        final[owners, games.moves] = plies + 1
        boards = final[owners[kept]]
        return {"stones": np.where(boards <= plies[kept, None], boards, 0), "ply": plies[kept]}

    def examples(self, rows: Rows, symmetries: Points) -> tuple[Planes, NDArray[Any], Planes]:
        points = self._symmetry_table[symmetries]
        planes = encode_batch(self.planes, self._rules, rows["stones"].astype(np.int16), rows["ply"], points)
        taken = planes[:, 0] + planes[:, self._history]
        return planes, np.take_along_axis(rows["policy"], points, axis=1), taken.reshape(len(points), -1)

    def permutations(self) -> tuple[Points, Points]:
        table = self._symmetry_table
        return np.stack([plane_permutation(self.planes, self._rules.width, row) for row in table]), table
