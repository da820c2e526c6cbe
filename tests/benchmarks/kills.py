"""Kill a random rank of a Gomoku run at a random moment, again and again, and check each resume.

python -m tests.benchmarks.kills [KILLS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from hpcrl.gomoku.commands.export import archived_games
from hpcrl.runtime.models import read_model
from hpcrl.runtime.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

INTERVAL_SECONDS = 0.3  # So short that many kills land in the middle of a checkpoint.


def kill_and_resume(directory, kills, seed):
    """Return the seconds of training that each kill cost."""
    rng, run, lost = random.Random(seed), RunDirectory(directory), []
    command = "hpcrl.gomoku", "tests/gomoku/tiny.yaml", f"run.dir={directory}", "run.log_seconds=0.02"
    command += (f"run.checkpoint_minutes={INTERVAL_SECONDS / 60}",)
    launch.run(*command, "run.steps=200")
    before = status(directory)
    for attempt in range(2, kills + 2):
        with launch.Started(*command, "run.steps=1e9", ranks=rng.choice([2, 3])) as job:
            job.wait_until(lambda attempt=attempt: len(run.attempts()) == attempt)
            time.sleep(rng.uniform(0, 2))
            written = launch.checkpoints(directory)[-1]
            rng.choice(job.ranks()).kill()
            result = job.finish(expect=None, timeout=60)
        deadline = time.monotonic() + 30
        while run.is_live() and time.monotonic() < deadline:  # Open MPI's launcher exits before its ranks.
            time.sleep(0.05)
        after, rows = status(directory), launch.metrics(directory)
        assert result.returncode != 0 and "warning" not in result.stderr, result.stderr
        assert run.attempts()[-1]["resumed_from"]["steps"] == before["steps"] <= after["steps"]
        assert after["state"] == "failed", after
        assert launch.checkpoints(directory)[-1] >= written
        assert read_model(directory).model["weights"]
        lost.append(max(0, rows[-1]["seconds"] - 60 * after["minutes"]))
        before = after
    launch.run(*command, f"run.steps={before['steps'] + 200}")
    steps = [row["steps"] for row in launch.metrics(directory)]
    assert steps == sorted(set(steps)) and not list(directory.rglob("*.partial")) + list(
        directory.rglob("*.damaged")
    )
    assert sum(len(game.moves) for game in archived_games(directory)) == steps[-1]  # No game is there twice.
    return lost


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        losses = sorted(kill_and_resume(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50, seed=1))
    print(f"{len(losses)} kills and as many good resumes, with a checkpoint every {INTERVAL_SECONDS} s")
    print(f"seconds of training lost: median {losses[len(losses) // 2]:.2f}, worst {losses[-1]:.2f}")
