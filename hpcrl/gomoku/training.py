"""Gomoku as `hpcrl.alphazero` trains it. The methods are described in `alphazero.game.Game`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero import game, sizes
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.scores import Tally
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import are_exact, layout_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.ladder import Level
from hpcrl.gomoku.network.growth import sizes_of
from hpcrl.gomoku.network.inference import Inference, inference_for
from hpcrl.gomoku.network.planes import Planes, Points, encode_batch, plane_permutation
from hpcrl.gomoku.network.planes import symmetries as symmetry_table
from hpcrl.gomoku.network.weights import (
    Weights,
    architecture_of,
    grown_weights,
    input_planes,
    starting_weights,
)
from hpcrl.gomoku.openings import local_opening
from hpcrl.gomoku.records.seeding import recorded_games
from hpcrl.gomoku.search.search import BatchedSearch
from hpcrl.rl.replay import Rows

# In multiplications, fitted to self-play's speed: of a unit at a point, and of the rest of a simulation.
MESSAGE_COST, SEARCH_COST = 100, 4_500_000
CROWDED = 1 / 3  # The share of the board that must be taken before a draw is agreed.


class Gomoku(game.Game):
    def __init__(self, config: GomokuConfig) -> None:
        self._config, self._rules = config, rules_of(config.board)
        self.actions, self.symmetries = self._rules.area, 8
        self._symmetry_table = symmetry_table(self._rules.width, self._rules.height)
        self.description = {"board": config.board.model_dump()}
        self.columns = {"stones": ((self.actions,), np.min_scalar_type(self.actions)), "ply": ((), np.int16)}

    def new_state(self, moves: Iterable[int] = ()) -> Game:
        return Game(self._rules, moves)

    def selfplay_opening(self, rng: np.random.Generator) -> list[int]:
        """Random stones vary who stands better, and where: from an empty board black nearly always wins."""
        most = self._config.selfplay.opening_stones
        count = int(rng.integers(most + 1)) if most else 0
        return rng.permutation(self.actions)[:count].tolist() if count else []

    def candidate_opening(self, rng: np.random.Generator) -> list[int]:
        return local_opening(self._rules, rng)

    def inputs(self, openings: Sequence[Sequence[int]]) -> Planes:
        stones = np.zeros((len(openings), self.actions), np.int16)
        for board, moves in zip(stones, openings, strict=True):
            board[moves] = np.arange(1, len(moves) + 1)
        return self._planes(stones, stones.max(1), self._symmetry_table[np.zeros(len(stones), int)])

    def may_agree_draw(self, state: Game) -> bool:
        return self._config.selfplay.agree_draws and state.ply >= CROWDED * self.actions

    def search(
        self, slots: int, rng: np.random.Generator, *, simulations: int | None = None, explore: bool = False
    ) -> BatchedSearch:
        config = self._config
        settings = config.search.model_copy(update={"simulations": simulations or config.search.simulations})
        planes, exploration = input_planes(config.network), config.selfplay if explore else None
        return BatchedSearch(self._rules, settings, slots, planes, rng, exploration=exploration)

    def positions(self, games: Games, kept: NDArray[np.bool_]) -> Rows:
        owners, plies = np.repeat(np.arange(len(games.lengths)), games.lengths), games.plies()
        final = np.zeros((len(games.lengths), self.actions), np.int16)
        final[owners, games.moves] = plies + 1
        boards = final[owners[kept]]
        return {"stones": np.where(boards <= plies[kept, None], boards, 0), "ply": plies[kept]}

    def examples(self, rows: Rows, symmetries: Points) -> tuple[Planes, NDArray[Any], Planes]:
        points = self._symmetry_table[symmetries]
        planes = self._planes(rows["stones"].astype(np.int16), rows["ply"], points)
        taken = planes[:, 0] + planes[:, self._config.network.history]
        return planes, np.take_along_axis(rows["policy"], points, axis=1), taken.reshape(len(points), -1)

    def permutations(self) -> tuple[Points, Points]:
        planes, table = input_planes(self._config.network), self._symmetry_table
        return np.stack([plane_permutation(planes, self._rules.width, row) for row in table]), table

    def recorded_games(self) -> tuple[Games, str] | None:
        replay = self._config.replay
        if not replay.records:
            return None
        games, report = recorded_games(replay.records, self._config.board, sizes.window(replay, 0))
        return games, f"{replay.records}: {report}"

    def starting_weights(self) -> Weights:
        return starting_weights(self._config)

    def grown(self, weights: Weights, steps: int) -> Weights | None:
        return grown_weights(weights, self._config, steps)

    def cost(self, weights: Weights) -> float:
        network = architecture_of(weights)
        blocks, channels, points = sizes_of(network)
        if not network.lines:
            return 18 * blocks * channels**2 * self.actions
        units = weights["lines.send"].shape[-1]
        per_point = channels * (channels + 2 * units) + MESSAGE_COST * units
        return SEARCH_COST + blocks * per_point * min(points or self.actions, self.actions)

    def learning_rate(self, weights: Weights) -> float:
        return self._config.network.learning_rate(len(weights["stem.bias"]))

    def network(self, weights: Weights) -> Any:
        from hpcrl.gomoku.network.model import torch_network

        return torch_network(weights)

    def inference(self, weights: Weights, device: str, threads: int) -> Inference:
        return inference_for(weights, device, threads)

    def first_level(self, saved: Mapping[str, Any]) -> Level:
        if "rung" in saved:
            return Level(**saved["rung"])
        return Level("rollout", saved.get("playouts", self._config.monitor.playouts))

    def next_level(self, level: Level, tally: Tally) -> Level | None:
        return level.after(tally, self._config.monitor, has_classical=are_exact(self._rules))

    def _planes(self, stones: NDArray[np.int16], plies: NDArray[np.int16], points: Points) -> Planes:
        """Return [B, C, height, width] for boards [B, A], each seen through its row of `points` [B, A]."""
        planes = np.empty((len(points), input_planes(self._config.network), self.actions), np.uint8)
        encode_batch(layout_of(self._rules), stones, plies, points, planes)
        return planes.reshape(len(points), -1, self._rules.height, self._rules.width)
