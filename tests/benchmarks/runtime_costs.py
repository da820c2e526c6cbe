"""What waiting and checkpoints cost: python -m tests.benchmarks.runtime_costs"""

import tempfile
import time
from pathlib import Path

import numpy as np

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.records.files import write_records
from hpcrl.gomoku.records.record import Record
from tests import launch
from tests.benchmarks.gomoku_speed import CONFIG, some_games
from tests.benchmarks.harness import GOMOKU_BASELINE, machine_to_ourselves


def waiting(directory):
    """With no candidate and no effort allowed, the evaluator and the monitor wait while the others work."""
    settings = f"run.dir={directory}", f"replay.start={CONFIG.replay.window}", "monitor.effort=0"
    with launch.Started("hpcrl.gomoku", GOMOKU_BASELINE, *settings, ranks=8) as job:
        job.wait_until(lambda: launch.metrics(directory))
        ranks = job.ranks()[1:3]
        before = [sum(rank.cpu_times()[:2]) for rank in ranks]
        time.sleep(10)
        print(
            "waiting ranks:",
            [
                f"{(sum(rank.cpu_times()[:2]) - used) / 10:.1%}"
                for rank, used in zip(ranks, before, strict=True)
            ],
        )


def checkpoints(directory, window):
    """Seed a whole window, so that the first checkpoint writes all of it: the worst that can happen."""
    games = some_games()
    records = [
        Record.of(Game(Rules(11, 11), moves), "", "")
        for moves in np.split(games.moves, games.lengths.cumsum()[:-1])
    ]
    write_records(directory / "games.sgf", records * (1 + window // len(games.moves)))
    settings = (
        f"run.dir={directory / 'run'}",
        f"replay.window={window}",
        f"replay.records={directory / 'games.sgf'}",
    )
    launch.run(
        "hpcrl.gomoku",
        GOMOKU_BASELINE,
        *settings,
        "replay.reuse=0.001",
        "run.minutes=0.2",
        "run.checkpoint_minutes=0.07",
        "run.log_seconds=0.5",
        ranks=2,
    )
    first, *later = [
        row["checkpoint_seconds"] for row in launch.metrics(directory / "run") if "checkpoint_seconds" in row
    ]
    share = first / (60 * CONFIG.run.checkpoint_minutes)
    print(
        f"window {window:,}: {first:.2f} s with all of it new, {share:.2%} of an "
        f"interval; {max(later):.2f} s with little"
    )


with machine_to_ourselves(), tempfile.TemporaryDirectory() as scratch:
    waiting(Path(scratch, "waiting"))
    for factor in (1, 10):
        checkpoints(Path(scratch, str(factor)), factor * CONFIG.replay.window)
