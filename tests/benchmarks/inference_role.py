"""Serve 14 self-play workers from a CPU: python -m tests.benchmarks.inference_role [key=value ...]"""

import sys
import tempfile

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

WORKERS = 14
# Balanced openings are left out, since their batches would count without being in flight.
SETTINGS = "board.size=15", "network.blocks=6", "network.channels=32", "selfplay.balanced=0", "batches=300"


def main(*settings):
    with tempfile.TemporaryDirectory() as scratch:
        words = *SETTINGS, f"run.dir={scratch}", *settings
        found = launch.last_json(launch.run("tests.gomoku.served_selfplay", *words, ranks=WORKERS + 2))
    print(f"The same games as with local inference: {found['same']}")
    batch, games = found["mean_batch"], found["in_flight"]
    print(f"A mean batch of {batch:,.0f}: {batch / games:.0%} of the {games:,} games in flight")
    print(
        f"CPU time of the role's rank for a position: {1e6 * found['network']:.1f} µs in the network, "
        f"and {1e6 * found['overhead']:.2f} µs outside it"
    )


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
