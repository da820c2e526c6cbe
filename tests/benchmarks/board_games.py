"""Measure `hpcrl alphazero`: python -m tests.benchmarks.board_games DIRECTORY NAME [--minutes M] [--games N].

A game is trained on 2 ranks with only `game.id` and a budget, unless DIRECTORY has its run. Then it and the
untrained network play. `speed` compares self-play with the bare network.
"""

import argparse
from pathlib import Path

import numpy as np

import hpcrl
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.roles.inference import GAMES_PER_CORE
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.rl.inference import TorchInference
from tests import launch
from tests.alphazero.brute_force import Solver
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

LONG = 6 * 3600
GAMES = {
    "tic_tac_toe": ("tic_tac_toe", 0.5),
    "connect_four": ("connect_four", 10),
    "othello": ("othello", 20),
    "hex": ("hex(board_size=7)", 20),
}


def train(run, game_id, *words):
    if not (run / "best.h5").exists():
        launch.run("hpcrl.alphazero", f"run.dir={run}", f"game.id={game_id}", *words, ranks=2, timeout=LONG)
    last = launch.metrics(run)[-1]
    print(f"{run.name}: {last['seconds']:.0f} s, {last['steps']:,} steps, {last['updates']:,} updates")


def against_best_play(run, game_id):
    control = run.with_name(f"{run.name}-untrained")
    train(control, game_id, "run.steps=100", "learning.rate=0")
    for model in (run, control):
        for simulations in (200, 1):
            agent = hpcrl.load(model)
            agent.simulations = simulations
            lost = Solver(game_id).first_moves_lost(agent)
            print(
                f"{model.name}, {simulations} simulations: {len(lost)} of 18 starts can be lost", flush=True
            )


def against_mcts(run, game_id, games, control_games):
    for player, count in ((run, games), ("untrained", control_games)):
        if count:
            words = "match", player, "rollout:10000", f"game.id={game_id}", f"games={count}"
            print(player, launch.run("hpcrl.alphazero", *words, ranks=2, timeout=LONG).stdout, flush=True)


def speed():
    import torch

    torch.set_num_threads(1)
    config, rng = BoardGameConfig(), np.random.default_rng(0)
    game = BoardGame(config)
    snapshot = game.networks.new()
    network, plain = (
        game.networks.inference(snapshot, "cpu", 1),
        TorchInference(game.networks.module(snapshot)),
    )
    inputs = game.encoding.inputs([game.candidate_opening(rng) for _ in range(GAMES_PER_CORE)])
    play = SelfPlay(game, config, GAMES_PER_CORE, rng)
    play.fill(GAMES_PER_CORE)

    def play_step():
        before = play.searches.evaluations
        play.step(network)
        play.take_finished()
        return play.searches.evaluations - before

    per_cpu_second(play_step, 4)  # Until games end as often as they will.
    steps = [*(lambda n=n: len(n.submit(inputs).result()[1]) for n in (network, plain)), play_step]
    # In short turns, since the speed of a shared machine drifts.
    bare, in_torch, own = np.mean([[per_cpu_second(step, 0.1) for step in steps] for _ in range(60)], axis=0)
    print(f"network {bare:,.0f} (torch {in_torch:,.0f}), self-play {own:,.0f}: {own / bare:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("name", choices=[*GAMES, "speed"])
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--control-games", type=int, default=100)
    options = parser.parse_args()
    with machine_to_ourselves():
        if options.name == "speed":
            return speed()
        game_id, minutes = GAMES[options.name]
        run = (options.directory / f"{options.name}-{options.seed}").absolute()
        train(run, game_id, f"run.minutes={options.minutes or minutes}", f"run.seed={options.seed}")
        if options.name == "tic_tac_toe":
            return against_best_play(run, game_id)
        return against_mcts(run, game_id, options.games, options.control_games)


if __name__ == "__main__":
    main()
