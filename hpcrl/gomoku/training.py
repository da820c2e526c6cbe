"""Gomoku as `hpcrl.alphazero` trains it. The methods are described in `alphazero.game.Game`."""

from collections.abc import Iterable

import numpy as np

from hpcrl.alphazero import game, sizes
from hpcrl.alphazero.experience import Games
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import are_exact
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.ladder import MonitorLadder
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.encoding import BoardEncoding
from hpcrl.gomoku.networks.factory import GomokuNetworks
from hpcrl.gomoku.openings import local_opening
from hpcrl.gomoku.records.seeding import recorded_games
from hpcrl.gomoku.search.search import BatchedSearch

CROWDED = 1 / 3  # The share of the board that must be taken before a draw is agreed.


class Gomoku(game.Game):
    app = "gomoku"
    encoding: BoardEncoding

    def __init__(self, config: GomokuConfig) -> None:
        self._config, self._rules = config, rules_of(config.board)
        self.actions, self.description = self._rules.area, {"board": config.board.model_dump()}
        self.encoding = BoardEncoding(self._rules, Architecture.first(config.network))
        self.networks = GomokuNetworks(config)
        self.ladder = MonitorLadder(config.monitor, has_classical=are_exact(self._rules))

    def new_state(self, moves: Iterable[int] = ()) -> Game:
        return Game(self._rules, moves)

    def selfplay_opening(self, rng: np.random.Generator) -> list[int]:
        """Random stones vary who stands better, and where: from an empty board black nearly always wins."""
        most = self._config.selfplay.opening_stones
        count = int(rng.integers(most + 1)) if most else 0
        return rng.permutation(self.actions)[:count].tolist() if count else []

    def candidate_opening(self, rng: np.random.Generator) -> list[int]:
        return local_opening(self._rules, rng)

    def may_agree_draw(self, state: Game) -> bool:
        return self._config.selfplay.agree_draws and state.ply >= CROWDED * self.actions

    def search(
        self, slots: int, rng: np.random.Generator, *, simulations: int | None = None, explore: bool = False
    ) -> BatchedSearch:
        config = self._config
        settings = config.search.model_copy(update={"simulations": simulations or config.search.simulations})
        planes, exploration = self.encoding.planes, config.selfplay if explore else None
        return BatchedSearch(self._rules, settings, slots, planes, rng, exploration=exploration)

    def recorded_games(self) -> tuple[Games, str] | None:
        replay = self._config.replay
        if not replay.records:
            return None
        games, report = recorded_games(replay.records, self._config.board, sizes.window(replay, 0))
        return games, f"{replay.records}: {report}"
