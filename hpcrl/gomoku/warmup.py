"""Compiles every kernel that a run uses, by using each once on a tiny board."""

import numpy as np

from hpcrl.gomoku.config import Board, GomokuConfig, Network, Search
from hpcrl.gomoku.game import Game, rules_of
from hpcrl.gomoku.inference import inference_for
from hpcrl.gomoku.planes import encode_batch, symmetries
from hpcrl.gomoku.players import RolloutPlayer
from hpcrl.gomoku.selfplay import SelfPlay
from hpcrl.gomoku.weights import random_weights
from hpcrl.runtime.world import finish


def compile_kernels(config: GomokuConfig) -> None:
    search = Search(simulations=1, method=config.search.method, keep_subtree=config.search.keep_subtree)
    tiny = GomokuConfig(
        board=Board(size=5, rule=config.board.rule), network=Network(blocks=1, channels=1), search=search
    )
    rng, game = np.random.default_rng(0), Game(rules_of(tiny.board))
    network, play = inference_for(random_weights(tiny.network, 0)), SelfPlay(tiny, 1, rng)
    for _ in range(3):
        play.step(network)
    finish(RolloutPlayer(1).choose([game], rng))
    encode_batch(
        game.stones[None], np.zeros(1, np.int16), symmetries(5, 5)[:1], np.zeros((1, 4, 25), np.float32)
    )
