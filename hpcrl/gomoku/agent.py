"""What `hpcrl.load` returns for Gomoku: the player, and the game as a gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.rules import BLACK, Rules
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import NetworkPlayer, RolloutPlayer
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.trained import playing_config
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel

Board = NDArray[np.int8]  # [size, size]: 1 for the agent's stones, -1 for the opponent's.


class GomokuEnv(gymnasium.Env[Board, int]):
    """A game against rollout MCTS, with a random colour. The action is row * size + column.

    The reward is 1, 0 or -1 at the end. A move on a taken point loses.
    """

    def __init__(self, rules: Rules, playouts: int) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (rules.height, rules.width), np.int8)
        self.action_space = gymnasium.spaces.Discrete(rules.area)  # type: ignore[assignment]
        self._opponent, self._game, self._colour = RolloutPlayer(playouts), Game(rules), BLACK

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Board, dict[str, Any]]:
        super().reset(seed=seed)
        self._game, self._colour = Game(self._game.rules), int(self.np_random.integers(2))
        self._let_opponent_move()
        return self._board(), {}

    def step(self, action: int) -> tuple[Board, float, bool, bool, dict[str, Any]]:
        game, sign = self._game, 1 if self._colour == BLACK else -1
        if self.action_space.contains(action) and not game.stones[action]:
            game.play(int(action))
        else:
            game.outcome = -sign
        self._let_opponent_move()
        return self._board(), float(sign * (game.outcome or 0)), game.outcome is not None, False, {}

    def _let_opponent_move(self) -> None:
        if self._game.outcome is None and self._game.colour != self._colour:
            self._game.play(finish(self._opponent.choose([self._game], self.np_random))[0])

    def _board(self) -> Board:
        stones, rules = self._game.stones, self._game.rules
        board = np.where(stones > 0, np.where(stones & 1 == self._colour, 1, -1), 0)
        return board.astype(np.int8).reshape(rules.height, rules.width)


class GomokuAgent:
    def __init__(self, saved: SavedModel) -> None:
        self._config = playing_config(GomokuConfig, saved, {})
        self._player = NetworkPlayer(inference_for(Snapshot.of_model(saved.model)), self._config.search)
        self._seen: list[int] = []  # Stones in the order that they appeared, for the history planes.

    def make_env(self) -> GomokuEnv:
        return GomokuEnv(rules_of(self._config.board), self._config.monitor.playouts)

    def reset(self) -> None:
        self._seen = []

    def act(self, observation: Board) -> int:
        board = np.asarray(observation)
        if board.ndim != 2 or not np.isin(board, (-1, 0, 1)).all() or board.all():
            raise UsageError(
                "the observation must be a 2-D board of 1 (own), -1 (opponent) and at least one 0."
            )
        rules = rules_of(self._config.board)._replace(height=board.shape[0], width=board.shape[1])
        stones = np.flatnonzero(board).tolist()
        self._seen = [p for p in self._seen if p in stones] + [p for p in stones if p not in self._seen]
        own, other = ([point for point in self._seen if board.flat[point] == sign] for sign in (1, -1))
        game = Game.from_stones(rules, own, other)
        return finish(self._player.choose([game], seeds.stream(0, game.ply)))[0]


def load(saved: SavedModel, task: str | None) -> GomokuAgent:
    if task is not None:
        raise UsageError(f"a Gomoku model has no tasks, so task={task!r} cannot be chosen.")
    return GomokuAgent(saved)
