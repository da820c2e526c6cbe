"""What is each idea in the recipe worth? python -m tests.benchmarks.gomoku_recipe DIR [VARIANT ...]

Each variant trains in one process for the same CPU time. Its newest network then plays the defaults' one,
both with the full search, and with the simulations that cost each of them the same CPU time.
A VARIANT is a name below, or settings joined by commas. Runs that are already in DIR are not repeated.
"""

import argparse
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from hpcrl.alphazero.match import Match
from hpcrl.alphazero.scores import Results, Tally, mean_score
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.rl.statistics import elo
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

VARIANTS = {
    "no-lines": "network.lines=false,network.blocks=2,network.channels=16",
    "longer-search": "search.simulations=24,search.considered=8,replay.reuse=4.5",
    "no-shapes": "network.shapes=false",
    "no-solver": "search.solver=false",
    "no-prior": "trainer.shape_prior=false",
    "all-positions": "replay.obvious=1",
    "results-only": "replay.value_lambda=1",
    "no-averaging": "trainer.averaging=0",
    "whole-window": "replay.recent=1",
    "empty-board": "selfplay.opening_stones=0",
    "no-muon": "trainer.muon=false",
    "light-value": "trainer.value_weight=1",
    "full-games": "selfplay.agree_draws=false",
}
CONFIG, SIMULATIONS = GomokuConfig(), 24
RULES = rules_of(CONFIG.board)


def train(options, variant, seed):
    directory = Path(options.directory, f"{variant.replace('=', '-')}-{seed}")
    if not launch.checkpoints(directory):
        settings = VARIANTS.get(variant, variant).split(",") if variant != "defaults" else []
        settings += [f"run.dir={directory}", f"run.seed={seed}", "run.threads=1", "run.log_seconds=0.5"]
        with launch.Started("hpcrl.gomoku", *settings) as job:
            while not any(row["cpu_seconds"] >= options.seconds for row in launch.metrics(directory)[-1:]):
                assert job.process.poll() is None, job.output(2)
                time.sleep(0.5)
            job.process.send_signal(signal.SIGINT)
            job.finish(expect=75)
    return launch.checkpoints(directory)[-1]


def seconds_per_move(network):
    rng = np.random.default_rng(0)
    games, times = [Game(RULES, random_opening(RULES, rng)) for _ in range(64)], []
    for _ in range(3):
        began = time.process_time()
        finish(
            NetworkPlayer(network, CONFIG.search.model_copy(update={"simulations": SIMULATIONS})).choose(
                games, rng
            )
        )
        times.append(time.process_time() - began)
    return min(times)


def judge(options, variant, defaults):
    model = train(options, variant, options.seed + 1)
    saved = [read_model(path) for path in (model, defaults)]
    networks = [inference_for(Snapshot.of_model(side.model)) for side in saved]
    is_alike = saved[0].settings["network"] == saved[1].settings["network"]
    affordable = round(
        SIMULATIONS * (1 if is_alike else seconds_per_move(networks[1]) / seconds_per_move(networks[0]))
    )
    players = [
        NetworkPlayer(net, CONFIG.search.model_copy(update={"simulations": count}))
        for net, count in zip(networks, (affordable, SIMULATIONS), strict=True)
    ]
    rng = np.random.default_rng(0)
    match = Match.from_openings(
        partial(Game, RULES), [random_opening(RULES, rng) for _ in range(options.games // 2)]
    )
    while not match.over:
        finish(match.advance(*players, rng))
    tally, last = Tally.of(match.results()), launch.metrics(model.parents[1])[-1]
    low, high = map(elo, mean_score([Results.of(match.games)])[1:])
    return (
        f"{variant}: {tally}, {elo(tally.score):+.0f} Elo ({low:+.0f} to {high:+.0f}) "
        f"at {affordable} simulations; {last['steps']:,} moves, {last['updates']:,} updates"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory")
    parser.add_argument(
        "variants", nargs="*", default=["defaults", *VARIANTS], help="'defaults' shows the luck of a seed"
    )
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each run")
    parser.add_argument("--games", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="of the defaults; the variants take the next")
    options = parser.parse_args()
    with machine_to_ourselves(), ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        first = [
            pool.submit(train, options, *run)
            for run in (("defaults", options.seed), (options.variants[0], options.seed + 1))
        ]
        defaults, _ = (run.result() for run in first)
        for result in [pool.submit(judge, options, variant, defaults) for variant in options.variants]:
            print(result.result(), flush=True)


if __name__ == "__main__":
    main()
