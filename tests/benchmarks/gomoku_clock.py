"""Matches against the clock, with the time of every move: python -m tests.benchmarks.gomoku_clock A B

A side is a RUN, `classical`, or `openspiel`: its MCTS at 50,000 simulations, which has no clock.
Each core plays its share of the games.
"""

import argparse
import functools
import os
import time
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from hpcrl.alphazero.scores import Results, Tally, mean_score
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku import warmup
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import ClassicalPlayer
from hpcrl.gomoku.match import play_out
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.search.timed_search import TimedPlayer
from hpcrl.gomoku.trained import playing_config
from hpcrl.rl.statistics import elo
from hpcrl.runtime import seeds
from hpcrl.runtime.store.models import read_model
from tests.benchmarks.gomoku_learning import OpenSpielMcts
from tests.benchmarks.harness import machine_to_ourselves


class Watched:
    """Notes each move's time, and how far a search that used it all had got: plies, or simulations."""

    def __init__(self, name, rules, seconds, seed):
        self.times, self.reach = [], []
        if name == "openspiel":
            self._player = OpenSpielMcts(rules, 50_000, seed)
        elif name == "classical":
            self._player = ClassicalPlayer(seconds=seconds)
        else:
            saved = read_model(name, "gomoku")
            search = playing_config(GomokuConfig, saved, {}).search
            self._player = TimedPlayer(inference_for(Snapshot.of_model(saved.model)), search, seconds)

    def choose(self, games, rng):
        player, work, began = self._player, getattr(self._player, "work", 0), time.monotonic()
        moves = yield from player.choose(games, rng)
        self.times.append(time.monotonic() - began)
        if isinstance(player, ClassicalPlayer) and not player.search["over"]:
            self.reach.append(int(player.search["depth"]))
        elif isinstance(player, TimedPlayer) and player.work > work:
            self.reach.append(player.work - work)
        return moves


def play(options, number):
    rules, sign = Rules(options.size, options.size), -1 if number % 2 else 1
    layout_of(rules)
    sides = [Watched(name, rules, options.ms / 1000, number) for name in options.sides]
    game = Game(rules, random_opening(rules, seeds.stream(0, "opening", number // 2)))
    play_out(game, *sides[::sign], seeds.stream(0, "game", number))
    return sign * game.outcome, [side.times for side in sides], [side.reach for side in sides]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sides", nargs=2)
    parser.add_argument("--ms", type=float, default=200)
    parser.add_argument("--games", type=int, default=200)
    parser.add_argument("--size", type=int, default=11)
    options = parser.parse_args()
    warmup.compile_timed_search()
    warmup.compile_classical()
    with machine_to_ourselves(), ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results, times, reach = zip(
            *pool.map(functools.partial(play, options), range(options.games)), strict=True
        )
    tally = Tally.of(results)
    low, high = map(elo, mean_score([Results(results, len(results))])[1:])
    print(f"{tally}, {tally.score:.1%}, {elo(tally.score):+.0f} Elo ({low:+.0f} to {high:+.0f})")
    for side, name in enumerate(options.sides):
        ms, got = (
            1000 * np.concatenate([game[side] for game in times]),
            np.concatenate([game[side] for game in reach]),
        )
        print(
            f"{name}: {len(ms)} moves, mean {ms.mean():.1f} ms, "
            f"slowest {ms.max():.1f}, {(ms > options.ms).sum()} over"
        )
        if len(got):
            least, low, median = np.percentile(got, [0, 1, 50], method="lower")
            print(
                f"  plies or simulations: least {least:.0f}, first percentile {low:.0f}, median {median:.0f}"
            )


if __name__ == "__main__":
    main()
