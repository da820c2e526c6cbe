"""Compiles kernels ahead of need, by using each once on a tiny board."""

from typing import Any

import numpy as np

from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.config import Board, GomokuConfig, Network, Search
from hpcrl.gomoku.engine.players import ClassicalPlayer, RolloutPlayer
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.networks.linenet.backward import Targets
from hpcrl.gomoku.networks.linenet.compiled import LineGradients
from hpcrl.gomoku.search.graph.nodes import keep_reachable
from hpcrl.gomoku.search.timed_search import TimedSearch
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn import newton_schulz
from hpcrl.runtime.comm.group import finish

_RULES, _NETWORK = Rules(5, 5), Network(blocks=1, channels=1)


def compile_kernels(config: GomokuConfig) -> None:
    """Compile all that a training run uses."""
    search = Search(simulations=1, method=config.search.method, keep_subtree=config.search.keep_subtree)
    tiny: Any = GomokuConfig(board=Board(size=5, rule=config.board.rule), network=_NETWORK, search=search)
    rng, game = np.random.default_rng(0), Game(rules_of(tiny.board))
    network, play = inference_for(untrained(_NETWORK, 0)), SelfPlay(Gomoku(tiny), tiny, 1, rng)
    play.fill(1)
    for _ in range(3):
        play.step(network)
    play.restore(play.state())
    finish(RolloutPlayer(1).choose([game], rng))
    Gomoku(tiny).encoding.inputs([[]])
    if config.network.lines:
        images, nothing = np.zeros((1, network.planes.total, 5, 5), np.uint8), np.zeros((1, 25), np.float32)
        targets = Targets(nothing, nothing, np.zeros(1, np.float32), 1.0, 1.0)
        LineGradients(untrained(_NETWORK, 0)).add_gradients(images, targets, {})
    if config.trainer.muon:
        newton_schulz.compile_kernels()
    if config.monitor.max_nodes:
        compile_classical()


def compile_classical() -> None:
    finish(ClassicalPlayer(nodes=1).choose([Game(_RULES)], np.random.default_rng(0)))


def compile_timed_search() -> None:
    network, rng = inference_for(untrained(_NETWORK, 0)), np.random.default_rng(0)
    search = TimedSearch(network, Search())
    search.search(Game(_RULES), rng, simulations=1, graph_bytes=0)
    search.simulate_batch(1, 2, 0.0)
    keep_reachable(search.graph, int(search.graph.states["root"][0]))
