"""Rate the monitor's opponents, each against the next: python -m tests.benchmarks.gomoku_ladder

Openings are balanced by the tests' trained model. It counts playouts and nodes, not time, so it needs no
lock. Its last line gives `ladder.RATINGS`.
"""

import itertools

import numpy as np

from hpcrl.alphazero.match import Match
from hpcrl.alphazero.openings import balanced_openings
from hpcrl.alphazero.scores import Results, performance
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.ladder import Level
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.training import Gomoku
from hpcrl.runtime.comm.group import finish
from tests.gomoku.networks import TRAINED, snapshot_in

GAME, GAMES = Gomoku(GomokuConfig()), 400
NETWORK = inference_for(snapshot_in(TRAINED))
ROLLOUTS = [Level("rollout", playouts) for playouts in (200, 1600)]
CLASSICAL = [Level("classical", nodes) for nodes in (1, 100, 800, 6400)]


def lead(weaker, stronger):
    rng, games = np.random.default_rng(0), GAMES // (10 if weaker.kind == "rollout" else 1)
    match = Match.from_openings(GAME.new_state, balanced_openings(GAME, NETWORK, games // 2, rng))
    players = stronger.player(), weaker.player()
    while not match.over:
        finish(match.advance(*players, rng))
    results = Results.of(match.games)
    tally, (middle, low, high) = results.tally, performance([results], [0])
    print(f"{stronger} v {weaker}: {tally}, {middle:+.0f} Elo ({low:+.0f} to {high:+.0f})", flush=True)
    return middle


if __name__ == "__main__":
    rungs = ROLLOUTS + CLASSICAL
    ratings = np.cumsum([0, *itertools.starmap(lead, itertools.pairwise(rungs))])
    ratings -= ratings[rungs.index(Level("classical", 100))]
    print({str(rung): int(round(rating, -1)) for rung, rating in zip(rungs, ratings, strict=True)})
