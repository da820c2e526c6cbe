"""Gomoku's speed on one core, per CPU-second: python -m tests.benchmarks.gomoku_speed [--defaults]

Without the flag it measures baseline.yaml.
"""

import functools
import sys

import numpy as np

from hpcrl.alphazero.learning.batches import make_batch
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.openings import CANDIDATES
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import ClassicalPlayer
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.search.timed_search import TimedSearch
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.optim import torch_device
from hpcrl.rl.inference import Future
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.runner import resolve
from tests.benchmarks.harness import GOMOKU_BASELINE, machine_to_ourselves, per_cpu_second

FILES = [] if "--defaults" in sys.argv else [GOMOKU_BASELINE]
CONFIG, RNG = resolve.build(GomokuConfig, resolve.given_values(GomokuConfig, FILES)), np.random.default_rng(0)
SNAPSHOT = untrained(CONFIG.network, 0)
RULES, GAME = rules_of(CONFIG.board), Gomoku(CONFIG)


class NoNetwork:
    """Answers at once, from a table of random outputs."""

    logits = RNG.normal(size=(4000 + CANDIDATES, 121)).astype(np.float32)
    values = RNG.uniform(-0.3, 0.3, len(logits)).astype(np.float32)
    start = 0

    def submit(self, planes):
        self.start = (self.start + 67) % 4000
        rows = slice(self.start, self.start + len(planes))
        return Future((self.logits[rows], self.values[rows]))


def self_play_rate(network, count, seconds):
    play = SelfPlay(GAME, CONFIG, 64, RNG)
    play.fill(64)

    def work():
        before = count(play)
        for _ in range(6):
            play.step(network)
        play.take_finished()
        return count(play) - before

    return per_cpu_second(work, seconds)


def bare_rate(network, batch):
    rows = {name: column[::3][:batch] for name, column in some_games().positions(GAME).items()}
    planes, _, _ = GAME.encoding.examples(rows, np.zeros(batch, int))
    return per_cpu_second(lambda: len(network.submit(planes).result()[1]), 1)


@functools.cache
def some_games():
    play, network = SelfPlay(GAME, CONFIG, 64, RNG), NoNetwork()
    play.fill(64)
    for _ in range(1500):
        play.step(network)
    return play.take_finished()


def training_rate(batch_size):
    device = torch_device("cpu", 1)
    rows, learner = some_games().positions(GAME), Learner(GAME, SNAPSHOT, CONFIG.trainer, device)
    rows = {name: column[:batch_size] for name, column in rows.items()}

    def work():
        batch = make_batch(GAME, rows, RNG.integers(8, size=batch_size))
        finish(learner.update(batch, batch_size, Group()))
        return batch_size

    return per_cpu_second(work, 2)


def single_game_rates(network):
    """Return simulations and classical nodes, each from a quiet opening."""
    game, timed_search, engine = (
        Game(RULES, [60, 49, 72, 48]),
        TimedSearch(network, CONFIG.search),
        ClassicalPlayer(nodes=50_000),
    )

    def search_classically():
        finish(engine.choose([game], RNG))
        return int(engine.search["nodes"])

    return per_cpu_second(
        lambda: timed_search.search(game, RNG, simulations=3000).simulations, 1
    ), per_cpu_second(search_classically, 1)


def main():
    network = inference_for(SNAPSHOT)
    print(
        "search and rules alone: "
        f"{self_play_rate(NoNetwork(), lambda play: play.simulations, 4):,.0f} simulations"
    )
    bare = {batch: bare_rate(network, batch) for batch in (1, 16, 32, 64, 128)}
    print("bare network, by batch:", {batch: round(rate) for batch, rate in bare.items()})
    playing = self_play_rate(network, lambda play: play.searches.evaluations, 6)
    print(f"self-play: {playing:,.0f} evaluations, {playing / max(bare.values()):.1%} of the best bare rate")
    print("one game: {:,.0f} simulations, or {:,.0f} classical nodes".format(*single_game_rates(network)))
    print(f"training: {training_rate(128):,.0f} positions")


if __name__ == "__main__":
    with machine_to_ourselves():
        main()
