"""Simulate many ranks: the real queue, fed with episode times drawn from a run's last generation.

python -m tests.benchmarks.ncnes_scaling RUN

Efficiency is one rank's time over ranks times their time. The model leaves out contention for memory, and
the coordinator's own work.
"""

import argparse
import heapq
import math

import numpy as np

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.learning.population import BLOCK
from hpcrl.ncnes.roles import rounds
from hpcrl.ncnes.roles.messages import BEST, MEAN_POLICY
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.runner.resolve import build
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.rundir import RunDirectory
from tests import launch

RANKS_PER_NODE = 40
MESSAGE_SECONDS = 0.02  # For each task and each update: the longest nap of an idle rank.
GENERATIONS = 30
CASES = [("serial", 15), ("population", 15), ("individual", 15), ("individual", 400)]


def round_seconds(config, planned, seconds, ranks):
    stages = rounds.stages(config, planned)
    queue = rounds.WorkQueue(stages, rounds.active_evaluators(config, ranks), batch=1)
    now, busy = 0.0, []
    while not queue.finished:
        for evaluator, rows in queue.assignments():
            heapq.heappush(busy, (now + MESSAGE_SECONDS + seconds[rows].sum(), evaluator))
        now, evaluator = heapq.heappop(busy)
        queue.release(evaluator)
    return now


def efficiency(config, ranks, episode_seconds, update_seconds_per_sample, blocks):
    rng, samples = np.random.default_rng(0), config.evolution.processes * config.evolution.samples
    update = update_seconds_per_sample * samples
    share = math.ceil(blocks / min(ranks, RANKS_PER_NODE)) / blocks
    alone = together = 0.0
    for generation in range(GENERATIONS):
        tested = [] if generation % config.test.every else [MEAN_POLICY, BEST]
        episodes = dict.fromkeys(tested, config.test.episodes) | dict.fromkeys(range(samples), 1)
        planned = rounds.Round.of(episodes, normalised_inputs=0)
        seconds = rng.choice(episode_seconds, len(planned.ids))
        alone += seconds.sum() + update
        together += round_seconds(config, planned, seconds, ranks) + update * share + MESSAGE_SECONDS
    return alone / ranks / together


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="an Atari run on one node that has finished a generation")
    run = parser.parse_args().run
    roles = storage.read(launch.checkpoints(run)[-1])["roles"]
    coordinator, mean = roles["coordinator"]["0"], roles["evaluator"]["0"]["population"]["mean"]
    seconds = coordinator["last_episodes"]["seconds"]
    updates = [row["update_seconds"] for row in launch.metrics(run) if "update_seconds" in row]
    update = updates[-1] * RunDirectory(run).attempts()[-1]["ranks"]
    print(
        f"{len(seconds)} episodes of {seconds.min():.2f} to {seconds.max():.2f} s, {seconds.mean():.2f} s on "
        f"average. An update takes one rank {update:.2f} s."
    )
    costs = seconds, update / len(mean) / coordinator["samples"], math.ceil(mean.shape[1] / BLOCK)
    rows = [["mode", "population", "2 ranks", "40 ranks", "400 ranks"]]
    for mode, samples in CASES:
        config = build(NcnesConfig, {"parallel.mode": mode, "evolution.samples": samples})
        rows.append([mode, f"5 x {samples}", *(f"{efficiency(config, n, *costs):.3f}" for n in (2, 40, 400))])
    print(plain_table(rows))


if __name__ == "__main__":
    main()
