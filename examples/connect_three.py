"""A game of your own: three in a row on a small upright board, where stones fall.

From this folder: hpcrl alphazero game.id=connect_three:ConnectThree run.minutes=1
"""

import numpy as np

ROWS, COLUMNS = 4, 5


class ConnectThree:
    actions = COLUMNS

    def __init__(self) -> None:
        self.board = np.zeros((ROWS, COLUMNS), np.int8)  # 1 for player 0's stones, and -1 for player 1's.
        self.player = 0
        self.winner: int | None = None

    def legal_actions(self) -> list[int]:
        return [column for column in range(COLUMNS) if not self.board[0, column]]

    def play(self, action: int) -> None:
        row = ROWS - 1 - np.count_nonzero(self.board[:, action])
        self.board[row, action] = -1 if self.player else 1
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
            if self._run(row, action, down, right) + self._run(row, action, -down, -right) >= 2:
                self.winner = self.player
        self.player = 1 - self.player

    def outcome(self) -> int | None:
        """Return None while the game goes on, and then 1, 0 or -1 for player 0."""
        if self.winner is not None:
            return -1 if self.winner else 1
        return 0 if self.board[0].all() else None

    def observation(self) -> np.ndarray:
        """Return [planes, height, width]: the mover's stones, and then the other's."""
        own = -1 if self.player else 1
        return np.stack([self.board == own, self.board == -own])

    def symmetries(self, observation: np.ndarray, policy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Optional. The board's mirror image is the same game."""
        return [(observation[:, :, ::-1], policy[::-1])]

    def __str__(self) -> str:
        """Optional, for `play`."""
        rows = (" ".join(".XO"[stone] for stone in row) for row in self.board)
        return "\n".join([*rows, " ".join(map(str, range(COLUMNS)))])

    def _run(self, row: int, column: int, down: int, right: int) -> int:
        """Count the stones like this one that follow it in one direction."""
        stone, count = self.board[row, column], 0
        row, column = row + down, column + right
        while 0 <= row < ROWS and 0 <= column < COLUMNS and self.board[row, column] == stone:
            row, column, count = row + down, column + right, count + 1
        return count
