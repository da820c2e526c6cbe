"""Rate the monitor's opponents, each against the next: python -m tests.benchmarks.gomoku_ladder

It counts playouts and nodes, not time, so it needs no lock. Its last line gives `ladder.RATINGS`.
"""

import itertools
from functools import partial

import numpy as np

from hpcrl.alphazero.match import Match, Tally
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.engine.ladder import Level
from hpcrl.gomoku.match import random_opening
from hpcrl.runtime.comm.world import finish

RULES, GAMES = Rules(11, 11), 200
ROLLOUTS = [Level("rollout", playouts) for playouts in (200, 1600)]
CLASSICAL = [Level("classical", nodes) for nodes in (1, 100, 800, 6400)]


def lead(weaker, stronger):
    rng, games = np.random.default_rng(0), GAMES // (5 if weaker.kind == "rollout" else 1)
    match = Match.from_openings(partial(Game, RULES), [random_opening(RULES, rng) for _ in range(games // 2)])
    players = stronger.player(), weaker.player()
    while not match.over:
        finish(match.advance(*players, rng))
    tally = Tally.of(match.results())
    middle, low, high = tally.performance(0)
    print(f"{stronger} v {weaker}: {tally}, {middle:+.0f} Elo ({low:+.0f} to {high:+.0f})", flush=True)
    return middle


if __name__ == "__main__":
    rungs = ROLLOUTS + CLASSICAL
    ratings = np.cumsum([0, *itertools.starmap(lead, itertools.pairwise(rungs))])
    ratings -= ratings[rungs.index(Level("classical", 100))]
    print({str(rung): int(round(rating, -1)) for rung, rating in zip(rungs, ratings, strict=True)})
