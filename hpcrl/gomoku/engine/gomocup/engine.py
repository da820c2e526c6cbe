"""The engine's choice of move, within a manager's clock and memory limit."""

import resource
import sys
import threading
import time

import numpy as np

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board import rules
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.gomocup.protocol import BLOCKED, OPPONENT, OWN, MoveRequest
from hpcrl.gomoku.engine.model_engine import ModelEngine
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.networks import planes
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.onnx_model import to_onnx
from hpcrl.gomoku.search.timed_search import DEFAULT_GRAPH_BYTES
from hpcrl.gomoku.warm_up import compile_timed_search
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime import seeds
from hpcrl.runtime.kernels import interpreted

_SPARE_BYTES = 24 * 2**20  # Kept free under a memory limit, for all that is not the graph.
_FALLBACK_SECONDS = 0.25


class GomocupEngine:
    def __init__(
        self, snapshot: Snapshot, config: GomokuConfig, remote: RemoteInference | None = None, *, timed: bool
    ) -> None:
        self._config, self._timed, self._snapshot = config, timed, snapshot
        self._engine = ModelEngine(snapshot, config, remote)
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

    def choose(self, request: MoveRequest) -> tuple[int, str]:
        connect = 5 if request.rule == "renju" else self._config.board.connect
        played = rules.Rules(request.width, request.height, connect, rules.RULE_NUMBERS[request.rule])
        groups = (
            [point for point, owner in request.stones.items() if owner == kind]
            for kind in (OWN, OPPONENT, BLOCKED)
        )
        game = Game.from_stones(played, *groups)
        patience = max(0.0, request.deadline - time.monotonic() - _FALLBACK_SECONDS) if self._timed else None
        if not self.compiled.wait(patience):
            return self._move_without_search(game), "no search yet: its kernels are still loading"
        remark = ""
        if self._timed:
            graph_bytes = DEFAULT_GRAPH_BYTES
            if request.max_memory:
                graph_bytes = min(4 * graph_bytes, request.max_memory - self._base_bytes - _SPARE_BYTES)
                if graph_bytes <= 0:
                    remark = f"; max_memory should be {self._base_bytes + 2 * _SPARE_BYTES} or more"
            result = self._engine.search_until(request.deadline, game, self._rng, graph_bytes)
        else:
            result = self._engine.search_simulations(game, self._rng)
        if not result.simulations and not result.value:
            return result.move, "forced" + remark
        return result.move, f"{result.simulations} simulations, win rate {(result.value + 1) / 2:.0%}{remark}"

    def _move_without_search(self, game: Game) -> int:
        """Win, block, or play the network's first legal choice, all without compiled code."""
        slow, area = interpreted(rules), game.rules.area
        seen = np.zeros((Architecture(**self._snapshot.architecture).planes.stones, area), np.float32)
        interpreted(planes).encode(game.stones, game.ply, np.arange(area), seen)
        image = seen.reshape(1, -1, game.rules.height, game.rules.width)
        logits, _ = cpu_session(to_onnx(self._snapshot, game.rules), 1).run(None, {"planes": image})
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
