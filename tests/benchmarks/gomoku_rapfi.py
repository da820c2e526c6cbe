"""Score models against an outside engine on 15x15 freestyle, at 200 ms a move and one thread each.

python -m tests.benchmarks.gomoku_rapfi ENGINE OPENINGS MODEL [MODEL ...] [--nodes 1000 0]
"""

import argparse
import tempfile

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves


def match(model, engine, *settings):
    with tempfile.TemporaryDirectory() as scratch:
        words = "match", model, f"engine:{engine}", "board.size=15", "board.rule=freestyle", "move_ms=200"
        played = launch.run(
            "hpcrl.gomoku", *words, *settings, f"out={scratch}/games.sgf", ranks=2, timeout=7200
        )
    result = launch.last_json(played)
    low, high = result["score_interval"]
    text = "{wins}-{draws}-{losses}, {score:.1%} ({low:.1%} to {high:.1%}), {forfeits} forfeits"
    return text.format(**result, low=low, high=high)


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
    settings = f"openings={options.openings}", f"games={options.games}"
    with machine_to_ourselves():
        for model in options.models:
            for nodes in options.nodes:
                result = match(model, options.engine, *settings, f"engine_nodes={nodes or 'null'}")
                print(f"{model} v {f'{nodes:,} nodes' if nodes else 'equal time'}: {result}", flush=True)


if __name__ == "__main__":
    main()
