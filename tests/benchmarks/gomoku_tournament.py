"""Play pbrain-hpcrl under c-gomoku-cli, with a match clock and by all three rules, and say how games ended.

python -m tests.benchmarks.gomoku_tournament C_GOMOKU_CLI MODEL OPPONENT OPENINGS [GAMES_A_RULE]

The opponent may be the path of pbrain-hpcrl itself, so that every forfeit is ours.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from hpcrl.gomoku import warm_up
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

RULES = {"freestyle": 0, "standard": 1, "renju": 4}
CLOCK = "tc=3/0.5"  # Seconds for the game, and for a move.
FINISHED = re.compile(r"Finished game \d+ \((\w+) vs \w+\): (\S+) \{(.*)\}")


def endings(manager, model, opponent, openings, games, rule):
    """Count the games by our result and the manager's reason."""
    command = [manager, "-each", CLOCK, "-engine", "name=hpcrl", "cmd=pbrain-hpcrl"]
    command += ["-engine", "name=opponent", f"cmd={opponent}", "-rule", str(rule), "-boardsize", "15"]
    command += ["-games", games, "-repeat", "-concurrency", "2", "-openings", f"file={openings}", "type=pos"]
    with tempfile.TemporaryDirectory() as scratch:
        env = launch.environment(HPCRL_MODEL=str(model))
        output = subprocess.run(command, env=env, cwd=scratch, capture_output=True, text=True, check=True)
    counts = Counter()
    for black, score, reason in FINISHED.findall(output.stdout):
        won = "1-0" if black == "hpcrl" else "0-1"
        result = "drawn" if "/" in score else "won" if score == won else "lost"
        counts[result, re.sub(r"^(Black|White) ", "", reason)] += 1
    assert counts.total() == int(games), output.stdout
    return counts


def main(manager, model, opponent, openings, games="34"):
    paths = [Path(path).absolute() for path in (manager, model, opponent, openings)]
    warm_up.compile_timed_search()
    for name, rule in RULES.items():
        for (result, reason), count in sorted(endings(*paths, games, rule).items()):
            print(f"{name}: {count} {result} ({reason})", flush=True)


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
