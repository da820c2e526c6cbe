"""Play pbrain-hpcrl under c-gomoku-cli, with a match clock and a memory limit, by all three rules.

python -m tests.benchmarks.gomoku_tournament C_GOMOKU_CLI MODEL OPPONENT OPENINGS [GAMES_A_RULE]

The opponent may be the path of pbrain-hpcrl itself, so that every forfeit is ours.
"""

import contextlib
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from hpcrl.gomoku import warm_up
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

RULES = {"freestyle": 0, "standard": 1, "renju": 4}
CLOCK = "tc=3/0.5"  # Seconds for the game, and for a move.
MEGABYTES = 300
FINISHED = re.compile(r"Finished game \d+ \((\w+) vs \w+\): (\S+) \{(.*)\}")


def peak_megabytes(manager):
    """Wait for the manager's end, and return the most that any of its engines has held."""
    peak = 0
    while manager.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max([peak, *(engine.memory_info().rss for engine in manager.children())])
        time.sleep(0.1)
    assert manager.returncode == 0
    return peak / 1e6


def endings(manager, model, opponent, openings, games, rule):
    """Return the games' counts, by our result and the manager's reason, and the engines' peak memory."""
    command = [manager, "-each", CLOCK, f"maxmemory={MEGABYTES * 10**6}"]
    command += ["-engine", "name=hpcrl", "cmd=pbrain-hpcrl"]
    command += ["-engine", "name=opponent", f"cmd={opponent}", "-rule", str(rule), "-boardsize", "15"]
    command += ["-games", games, "-repeat", "-concurrency", "2", "-openings", f"file={openings}", "type=pos"]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        env = launch.environment(HPCRL_MODEL=str(model))
        peak = peak_megabytes(psutil.Popen(command, env=env, cwd=scratch, stdout=log))
        log.seek(0)
        output = log.read()
    counts = Counter()
    for black, score, reason in FINISHED.findall(output):
        won = "1-0" if black == "hpcrl" else "0-1"
        result = "drawn" if "/" in score else "won" if score == won else "lost"
        counts[result, re.sub(r"^(Black|White) ", "", reason)] += 1
    assert counts.total() == int(games), output
    return counts, peak


def main(manager, model, opponent, openings, games="34"):
    paths = [Path(path).absolute() for path in (manager, model, opponent, openings)]
    warm_up.compile_timed_search()
    for name, rule in RULES.items():
        counts, peak = endings(*paths, games, rule)
        print(f"{name}: at most {peak:.0f} MB of {MEGABYTES}")
        for (result, reason), count in sorted(counts.items()):
            print(f"{name}: {count} {result} ({reason})", flush=True)


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
