"""Score models against an outside engine on 15x15, at 200 ms a move for us and one thread each.

python -m tests.benchmarks.gomoku_rapfi ENGINE OPENINGS MODEL [MODEL ...] [--odds 1 4] [--rule renju]
"""

import argparse

from tests.benchmarks.gomoku_match import MOVE_MS, match
from tests.benchmarks.harness import machine_to_ourselves


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("openings")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--odds", type=int, nargs="+", default=[1], help="the engine's time over ours")
    parser.add_argument("--rule", default="freestyle")
    parser.add_argument("--games", type=int, default=200)
    options = parser.parse_args()
    with machine_to_ourselves():
        for model in options.models:
            for odds in options.odds:
                words = (
                    f"engine:{options.engine}",
                    f"engine_ms={odds * MOVE_MS}",
                    f"board.rule={options.rule}",
                )
                result = match(options.openings, model, *words, games=options.games)
                print(f"{model} v {odds} times its time, {options.rule}: {result}", flush=True)


if __name__ == "__main__":
    main()
