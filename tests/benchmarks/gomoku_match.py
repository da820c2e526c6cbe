"""Play two models on 15x15 freestyle, at 200 ms a move and one thread each.

python -m tests.benchmarks.gomoku_match OPENINGS MODEL OTHER
"""

import sys
import tempfile

from hpcrl.rl.evaluation.statistics import elo
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

MOVE_MS = 200


def match(openings, model, other, *settings, games=200):
    words = "match", model, other, "board.size=15", "board.rule=freestyle", f"move_ms={MOVE_MS}", *settings
    with tempfile.TemporaryDirectory() as scratch:
        words += f"openings={openings}", f"games={games}", f"out={scratch}/games.sgf"
        result = launch.last_json(launch.run("hpcrl.gomoku", *words, ranks=2, timeout=7200))
    score, (low, high) = result["score"], result["score_interval"]
    return (
        f"{result['wins']}-{result['draws']}-{result['losses']}, {score:.1%} ({low:.1%} to {high:.1%}), "
        f"{elo(score):+.0f} Elo ({elo(low):+.0f} to {elo(high):+.0f}), {result['forfeits']} forfeits"
    )


if __name__ == "__main__":
    with machine_to_ourselves():
        print(f"{sys.argv[2]} v {sys.argv[3]}: {match(*sys.argv[1:])}")
