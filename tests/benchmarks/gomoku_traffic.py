"""What one trainer rank can take in and send out: python -m tests.benchmarks.gomoku_traffic

The real trainer is fed by ranks that replay finished games as fast as it takes them.
"""

import dataclasses
import sys
import tempfile
import time

import numpy as np

from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.roles.messages import Candidate
from hpcrl.gomoku.app import APP as GOMOKU
from hpcrl.runtime.application import RoleKind
from hpcrl.runtime.comm.router import FAN_OUT
from hpcrl.runtime.entry import main
from hpcrl.runtime.world import IDLE
from tests import launch
from tests.benchmarks import gomoku_speed
from tests.benchmarks.harness import GOMOKU_BASELINE, machine_to_ourselves

MODULE = "tests.benchmarks.gomoku_traffic"


class Replayer:
    """Sends one game a message, as a CPU worker mostly does."""

    def __init__(self, job, config):
        self.job, games = job, gomoku_speed.some_games()
        ends = games.lengths.cumsum()
        self.games = [
            Games(
                games.moves[end - n : end],
                games.policies[end - n : end],
                games.lengths[[i]],
                games.outcomes[[i]],
                games.values[end - n : end],
                games.movers[end - n : end],
                games.first_updates[[i]],
            )
            for i, (n, end) in enumerate(zip(games.lengths, ends, strict=True))
        ]

    def run(self):
        sent = 0
        while not self.job.stopping:
            if room := self.job.has_room(Games, "trainer"):
                self.job.send(self.games[sent % len(self.games)], "trainer")
                sent += 1
            yield None if room else IDLE

    def state(self):
        return {}


class Publisher:
    """Publishes the baseline's network every 5 ms, and counts each as a step."""

    def __init__(self, job, config):
        self.job = job

    def run(self):
        while not self.job.stopping:
            self.job.publish(Candidate(**vars(gomoku_speed.SNAPSHOT)), to=["selfplay"])
            self.job.advance(steps=1)
            yield from self.job.pause(0.005)

    def state(self):
        return {}


def measure(kind, ranks):
    """Return rank 0's steps and games for each of its CPU-seconds."""
    with tempfile.TemporaryDirectory() as directory:
        settings = f"run.dir={directory}", "replay.reuse=1e-9", "run.steps=1e12", "run.log_seconds=0.1"
        with launch.Started(MODULE, kind, GOMOKU_BASELINE, *settings, ranks=ranks) as job:
            job.wait_until(lambda: len(launch.metrics(directory)) > 5)
            samples = []
            for pause in (0, 5):
                time.sleep(pause)
                row = launch.metrics(directory)[-1]
                samples.append([row["steps"], row.get("games", 0), sum(job.ranks()[0].cpu_times()[:2])])
    steps, games, seconds = np.diff(samples, axis=0)[0]
    return steps / seconds, games / seconds


def report():
    positions, games = measure("intake", 3)
    print(
        f"in: {games:,.0f} games, {positions:,.0f} positions, {positions * 244 / 1e6:.0f} MB per CPU-second"
    )
    publications, _ = measure("outflow", 1 + FAN_OUT)
    size = sum(array.nbytes for array in gomoku_speed.WEIGHTS.values())
    print(f"out: {publications:,.0f} networks of {size / 1e3:.0f} kB to {FAN_OUT} relays per CPU-second")


def application(trainer):
    return dataclasses.replace(
        GOMOKU,
        roles=(trainer, RoleKind("selfplay", f"{MODULE}:Replayer")),
        plan=lambda config, ranks: {"trainer": [0], "selfplay": range(1, len(ranks))},
    )


intake, outflow = application(GOMOKU.roles[0]), application(RoleKind("trainer", f"{MODULE}:Publisher"))

if __name__ == "__main__":
    if sys.argv[1:]:
        main(f"{MODULE}:{sys.argv.pop(1)}")
    with machine_to_ourselves():
        report()
