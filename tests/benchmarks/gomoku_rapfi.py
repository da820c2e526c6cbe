"""Score models against an outside engine on 15x15 freestyle, at 200 ms a move and one thread each.

python -m tests.benchmarks.gomoku_rapfi ENGINE OPENINGS MODEL [MODEL ...] [--nodes 1000 0]
"""

import argparse

from tests.benchmarks.gomoku_match import match
from tests.benchmarks.harness import machine_to_ourselves


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("openings")
    parser.add_argument("models", nargs="+")
    parser.add_argument(
        "--nodes", type=int, nargs="+", default=[1000, 10_000, 100_000, 0], help="0 is no limit"
    )
    parser.add_argument("--games", type=int, default=200)
    options = parser.parse_args()
    with machine_to_ourselves():
        for model in options.models:
            for nodes in options.nodes:
                engine, limit = f"engine:{options.engine}", f"engine_nodes={nodes or 'null'}"
                result = match(options.openings, model, engine, limit, games=options.games)
                print(f"{model} v {f'{nodes:,} nodes' if nodes else 'equal time'}: {result}", flush=True)


if __name__ == "__main__":
    main()
