"""Judge what `make gomoku` hands over, in a fresh clone of the last commit.

python -m tests.benchmarks.gomoku_first_run DIRECTORY [SEED ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

GAMES = 200


def match(first, second):
    with tempfile.TemporaryDirectory() as scratch:
        words = "match", first, second, f"games={GAMES}", f"out={scratch}/games.sgf"
        result = launch.last_json(launch.run("hpcrl.gomoku", *words, ranks=2, timeout=1800))
    return f"{result['wins']}-{result['draws']}-{result['losses']} ({result['score']:.1%})"


def main(directory, *seeds):
    clone = Path(directory).absolute()
    subprocess.run(["git", "clone", "--quiet", launch.ROOT, clone], check=True)
    for seed in seeds or "012":
        subprocess.run(["make", "gomoku", f"SEED={seed}"], cwd=clone, check=True)
        run = max(clone.glob("runs/gomoku-*/"))
        best, newest = run / "best.h5", launch.checkpoints(run)[-1]
        updates = [read_model(path).model["updates"] for path in (best, newest)]
        rows = [row for row in launch.metrics(run) if "monitor/elo" in row]
        print(f"seed {seed}: best.h5 is from update {updates[0]:,} of {updates[1]:,}")
        print(
            "  Elo by second:", ", ".join(f"{row['seconds']:.0f}: {row['monitor/elo']:+.0f}" for row in rows)
        )
        print("  against the newest checkpoint:", match(best, newest))
        print("  against classical:100:", match(best, "classical:100"), flush=True)


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
