"""What `hpcrl.load` returns for a board game: the player, and the game as a gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcrl.alphazero.games.config import BoardGameConfig, playing_config
from hpcrl.alphazero.games.players import network_player, rollout_player
from hpcrl.alphazero.games.rules.base import MOST_MOVES, State
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.envs.masks import MASK_KEY
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel

Moves = NDArray[np.int16]  # [MOST_MOVES]: the moves so far, and then -1.
PLAYOUTS = 100


class BoardGameEnv(gymnasium.Env[Moves, int]):
    """A game against rollout MCTS, from a random side. The reward is 1, 0 or -1 at the end.

    It observes the moves, since a search needs more than the board. An illegal move loses.
    """

    def __init__(self, game: BoardGame) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, game.actions - 1, (MOST_MOVES,), np.int16)
        self.action_space = gymnasium.spaces.Discrete(game.actions)  # type: ignore[assignment]
        self._game, self._opponent = game, rollout_player(game.encoding, PLAYOUTS)
        self._state, self._side = game.new_state(), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Moves, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._side = self._game.new_state(), int(self.np_random.integers(2))
        self._let_opponent_move()
        if self._state.outcome is not None:  # The other side never gets a turn.
            self._state = self._game.new_state()
            self._side = self._state.player
        return self._observation(), self._info()

    def step(self, action: int) -> tuple[Moves, float, bool, bool, dict[str, Any]]:
        state, sign = self._state, -1 if self._side else 1
        if action in state.position.legal_actions():
            state.play(int(action))
        else:
            state.outcome = -sign
        self._let_opponent_move()
        reward, is_over = float(sign * (state.outcome or 0)), state.outcome is not None
        return self._observation(), reward, is_over, False, self._info()

    def _let_opponent_move(self) -> None:
        while self._state.outcome is None and self._state.player != self._side:
            self._state.play(finish(self._opponent.choose([self._state], self.np_random))[0])

    def _observation(self) -> Moves:
        moves = np.full(MOST_MOVES, -1, np.int16)
        moves[: len(self._state.moves)] = self._state.moves
        return moves

    def _info(self) -> dict[str, Any]:
        legal = self._state.position.legal_actions() if self._state.outcome is None else []
        return {MASK_KEY: np.isin(np.arange(self._game.actions), legal)}


class BoardGameAgent:
    """`simulations` is what it searches for a move."""

    def __init__(self, saved: SavedModel) -> None:
        config = playing_config(BoardGameConfig, saved, {})
        self._game, self._search = BoardGame(config), config.search
        self.simulations = config.search.simulations
        self._network = self._game.networks.inference(Snapshot.of_model(saved.model), "cpu", 1)

    def make_env(self) -> BoardGameEnv:
        return BoardGameEnv(self._game)

    def reset(self) -> None:
        pass

    def act(self, observation: Any, mask: ArrayLike | None = None) -> int:
        """Return the move for a `pyspiel.State`, an object of your game's class, or the moves so far."""
        position = self._game.rules.position_of(observation)
        state = State(position) if position is not None else self._after(observation)
        if state.outcome is not None:
            raise UsageError("the game is over, so there is no move to make.")
        if mask is not None and np.flatnonzero(mask).tolist() != sorted(state.position.legal_actions()):
            raise UsageError("the mask is not that of the legal moves. The agent needs none.")
        settings = self._search.model_validate(dict(self._search) | {"simulations": self.simulations})
        player = network_player(self._network, self._game.encoding, settings)
        return finish(player.choose([state], seeds.stream(0, "act")))[0]

    def _after(self, observation: Any) -> State:
        moves, state = np.asarray(observation), self._game.new_state()
        if moves.ndim != 1 or (moves.size and moves.dtype.kind not in "iu"):
            raise UsageError(f"act takes a state of {self._game.rules.id}, or the moves so far.")
        for move in moves[moves != -1].tolist():
            if state.outcome is not None or move not in state.position.legal_actions():
                raise UsageError(f"the move {move} is not legal after {state.moves}.")
            state.play(move)
        return state


def load(saved: SavedModel, task: str | None) -> BoardGameAgent:
    if task not in (None, own := saved.settings["game"]["id"]):
        raise UsageError(f"{saved.path} plays {own} only, not {task}. Leave task out.")
    return BoardGameAgent(saved)
