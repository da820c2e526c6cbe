"""The engine's choice of move, within a manager's clock and memory limit."""

import resource
import sys
import threading
import time

import numpy as np

from hpcrl.gomoku.board import rules
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.gomocup.protocol import BLOCKED, OPPONENT, OWN, MoveRequest
from hpcrl.gomoku.engine.model_engine import ModelEngine
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.network import planes
from hpcrl.gomoku.network.weights import Weights, architecture_of, input_planes, to_onnx
from hpcrl.gomoku.search.timed_search import DEFAULT_TREE_BYTES
from hpcrl.gomoku.warmup import compile_timed_search
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime import seeds
from hpcrl.runtime.kernels import interpreted

_SPARE_BYTES = 24 * 2**20  # Kept free under a memory limit, for all that is not the tree.
_GLANCE_SECONDS = 0.25


class GomocupEngine:
    def __init__(
        self, weights: Weights, config: GomokuConfig, team: RemoteInference | None = None, *, timed: bool
    ) -> None:
        self._config, self._timed, self._weights = config, timed, weights
        self._adviser = ModelEngine(weights, config, team)
        self._rng = seeds.stream(config.run.seed, "engine")
        self._base_bytes = 0
        self.compiled = threading.Event()

    def compile(self) -> None:
        """Load the kernels, from another thread. With no cache yet this takes tens of seconds."""
        try:
            compile_timed_search()
            layout_of(rules_of(self._config.board))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self._base_bytes = peak * (1 if sys.platform == "darwin" else 1024)
        finally:
            self.compiled.set()

    def choose(self, question: MoveRequest) -> tuple[int, str]:
        connect = 5 if question.rule == "renju" else self._config.board.connect
        played = rules.Rules(question.width, question.height, connect, rules.RULE_NUMBERS[question.rule])
        groups = (
            [point for point, owner in question.stones.items() if owner == kind]
            for kind in (OWN, OPPONENT, BLOCKED)
        )
        game = Game.from_stones(played, *groups)
        patience = max(0.0, question.deadline - time.monotonic() - _GLANCE_SECONDS) if self._timed else None
        if not self.compiled.wait(patience):
            return self._glance(game), "no search yet: its kernels are still loading"
        remark = ""
        if self._timed:
            tree_bytes = DEFAULT_TREE_BYTES
            if question.max_memory:
                tree_bytes = min(4 * tree_bytes, question.max_memory - self._base_bytes - _SPARE_BYTES)
                remark = f"; max_memory should be {self._base_bytes + 2 * _SPARE_BYTES} or more" * (
                    tree_bytes <= 0
                )
            found = self._adviser.search_until(question.deadline, game, self._rng, tree_bytes)
        else:
            found = self._adviser.search_simulations(game, self._rng)
        if not found.simulations and not found.value:
            return found.move, "forced" + remark
        return found.move, f"{found.simulations} simulations, win rate {(found.value + 1) / 2:.0%}{remark}"

    def _glance(self, game: Game) -> int:
        """Win, block, or play the network's first legal choice, all without compiled code."""
        slow, area = interpreted(rules), game.rules.area
        seen = np.zeros((planes.stone_planes(input_planes(architecture_of(self._weights))), area), np.float32)
        interpreted(planes).encode(game.stones, game.ply, np.arange(area), seen)
        image = seen.reshape(1, -1, game.rules.height, game.rules.width)
        logits, _ = cpu_session(to_onnx(self._weights, game.rules), 1).run(None, {"planes": image})
        urgent = [
            slow.winning_points(game.rules, game.stones, colour)[1]
            for colour in (game.colour, 1 - game.colour)
        ]
        free = [
            int(point)
            for point in (*urgent, *np.argsort(-logits[0]))
            if point >= 0 and not game.stones[point]
        ]
        return next(
            (p for p in free if not slow.is_forbidden(game.rules, game.stones, p, game.colour)), free[0]
        )
