"""An update's fixed cost, beside another checkout's: python -m tests.benchmarks.gomoku_update CHECKOUT

Each checkout times its updates on 1 and on 17 copies of a position, on one core, and a line through the two
gives the cost of none. They take turns, with the first network of 15x15 and two that it grows into.
The shortest times count, since a shared machine's vary.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

SIZES, TURNS = ((6, 32), (8, 48), (10, 64)), 2  # Blocks and channels.
TIME_UPDATES = """
import json, sys
import hpcrl.alphazero.roles.worker as worker
worker.GAMES_PER_CORE = 64  # Version 0.1.0's script looks for it there.
from tests.benchmarks.gomoku_projection import *

rows, fixed = shares()[0], []
for blocks, channels in json.loads(sys.argv[1]):
    words = "configs/gomoku/15x15.yaml", f"network.blocks={blocks}", f"network.channels={channels}"
    game = Gomoku(resolve.build(GomokuConfig, resolve.given_values(GomokuConfig, words)))
    first = game.networks.new() if hasattr(game, "networks") else game.starting_weights()
    learner = Learner(game, first, CONFIG.trainer, torch_device("cpu", 1))

    def update(count):
        some = {name: column[[10] * count] for name, column in rows.items()}
        batch = make_batch(game, some, np.zeros(count, int))
        return finish(learner.update(batch, count, Group())) and 1

    seconds = [min(1 / per_cpu_second(lambda: update(count), 0.05) for _ in range(9)) for count in (1, 17)]
    fixed.append(np.polyfit((1, 17), seconds, 1)[1])
print(json.dumps(fixed))
"""


def fixed_seconds(checkout):
    command = [sys.executable, "-c", TIME_UPDATES, str([list(size) for size in SIZES])]
    env = launch.environment(PYTHONPATH=str(checkout))
    result = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return launch.last_json(result)


def main(checkout):
    turns = [[fixed_seconds(code) for code in (launch.ROOT, Path(checkout).absolute())] for _ in range(TURNS)]
    for (blocks, channels), ours, theirs in zip(SIZES, *np.min(turns, axis=0), strict=True):
        print(
            f"{blocks} x {channels}: {ours * 1e3:.2f} ms against {theirs * 1e3:.2f}, or {ours / theirs:.0%}"
        )


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
