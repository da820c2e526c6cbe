"""How strong is Gomoku after some minutes on 2 ranks, and how busy were the cores?

python -m tests.benchmarks.gomoku_learning train DIR [SETTING ...]       five minutes, unless told
python -m tests.benchmarks.gomoku_learning judge DIR [--untrained]       against OpenSpiel's MCTS

Judging counts simulations and not time, so it needs no lock. Run it under mpiexec to spread the games.
"""

import argparse
import time

import psutil
import pyspiel

from hpcrl.alphazero.scores import Tally
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.match import play_out
from hpcrl.gomoku.networks import factory
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.trained import playing_config
from hpcrl.rl.evaluation.parallel_map import ParallelMap
from hpcrl.runtime import seeds
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import busy_shares, machine_to_ourselves


def train(directory, settings):
    memory, earlier = [], len(launch.metrics(directory))
    with (
        machine_to_ourselves(),
        launch.Started("hpcrl.gomoku", f"run.dir={directory}", "run.minutes=5", *settings, ranks=2) as job,
    ):
        job.wait_until(lambda: launch.metrics(directory)[earlier:])
        ranks = job.ranks()
        while job.process.poll() is None:
            try:
                resident = sum(rank.memory_info().rss for rank in ranks)
            except psutil.Error:
                break
            memory.append((launch.metrics(directory)[-1], resident / 2**20))
            time.sleep(5)
        job.finish()
    rows = launch.metrics(directory)
    last, shares = rows[-1], busy_shares(rows)
    print(
        f"{last['steps']:,} moves, {max(row.get('games', 0) for row in rows):,} "
        f"games, {last['updates']:,} updates"
    )
    print("games after 3 minutes:", max(row.get("games", 0) for row in rows if row["seconds"] <= 181))
    print(f"cores busy: {last['cpu_seconds'] / last['seconds'] / 2:.1%}")
    print(
        "evaluator and monitor: "
        f"{(shares['evaluator'] + shares['monitor']) * last['seconds'] / last['cpu_seconds']:.1%} of that"
    )
    window = read_model(directory).settings["replay"]["window"]
    full = [mib for row, mib in memory[:-1] if row.get("window", 0) >= window]
    print("MiB resident once the window is full, every 20 s:", [round(mib) for mib in full[::4]])


class OpenSpielMcts:
    def __init__(self, rules, simulations, seed):
        self._peer = pyspiel.load_game("gomoku", {"size": rules.width, "connect": rules.connect})
        rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
        self._bot = pyspiel.MCTSBot(self._peer, rollouts, 2.0, simulations, 2000, True, seed, False)

    def choose(self, games, rng):
        state = self._peer.new_initial_state()
        for move in games[0].moves:
            state.apply_action(move)
        yield
        return [self._bot.step(state)]


def judge(directory, games, simulations, untrained):
    saved = read_model(directory, "gomoku")
    config = playing_config(GomokuConfig, saved, {"search.solver": False})  # It would win much by itself.
    snapshot = (
        factory.untrained(config.network, saved.settings["run"]["seed"])
        if untrained
        else Snapshot.of_model(saved.model)
    )
    rules, ours = rules_of(config.board), NetworkPlayer(inference_for(snapshot), config.search)

    def result(number):
        game = Game(rules, random_opening(rules, seeds.stream(0, "opening", number // 2)))
        sign = -1 if number % 2 else 1
        play_out(game, *[ours, OpenSpielMcts(rules, simulations, number)][::sign], seeds.stream(0, number))
        return number, sign * game.outcome

    if results := ParallelMap(config.run).map(lambda numbers: map(result, numbers), games, "games"):
        tally = Tally.of(results)
        print(
            f"{directory} at {config.search.simulations} simulations v OpenSpiel at "
            f"{simulations:,}: {tally}, {tally.score:.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "judge"])
    parser.add_argument("directory")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--games", type=int, default=40)
    parser.add_argument("--simulations", type=int, default=20_000)
    parser.add_argument(
        "--untrained", action="store_true", help="judge the run's starting network: the control"
    )
    arguments = parser.parse_args()
    if arguments.action == "train":
        train(arguments.directory, arguments.settings)
    else:
        judge(arguments.directory, arguments.games, arguments.simulations, arguments.untrained)
