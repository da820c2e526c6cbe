"""Project a 15x15 run's time on many cores: python -m tests.benchmarks.gomoku_projection

It measures a batch of self-play and an update on one core, each as a fixed cost and a cost for each position,
at each size of network. It then adds up the time of whichever role is slower. It takes each larger network to
play as soon as it is due, and leaves out the all-reduce and the messages.
"""

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.learning.batches import make_batch
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.roles.inference import GAMES_PER_CORE
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.app import plan
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.optim import torch_device
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.runner import resolve
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

CONFIG = resolve.build(GomokuConfig, resolve.given_values(GomokuConfig, ["configs/gomoku/15x15.yaml"]))
GAME, RNG = Gomoku(CONFIG), np.random.default_rng(0)
MARKS, STRIDE = (150_000, 10**6, 10**7, 3 * 10**7), 10_000


def playing(snapshot, games):
    play, network = SelfPlay(GAME, CONFIG, games, RNG), inference_for(snapshot)
    play.fill(games)
    return play, lambda: play.step(network) or 1


def shares():
    """Return rows to learn from, and for each move the rows and the evaluations for each simulation."""
    play, step = playing(GAME.networks.new(), 16)
    for _ in range(4000):
        step()
    games = play.take_finished()
    rows, moves = games.positions(GAME), len(games.moves)
    return rows, len(rows["result"]) / moves, play.searches.evaluations / moves / sizes.FIRST_SIMULATIONS


def costs(snapshot, rows):
    """Return the seconds of a batch of self-play by its games, and of an update by its positions."""
    device = torch_device("cpu", 1)
    learner = Learner(GAME, snapshot, CONFIG.trainer, device)

    def update(count):
        batch = {name: column[:count] for name, column in rows.items()}
        return finish(learner.update(make_batch(GAME, batch, np.zeros(count, int)), count, Group())) and 1

    batches = [1 / per_cpu_second(playing(snapshot, games)[1], 1) for games in (2, 16)]
    updates = [1 / per_cpu_second(lambda count=count: update(count), 0.5) for count in (8, 256)]
    return np.poly1d(np.polyfit((2, 16), batches, 1)), np.poly1d(np.polyfit((8, 256), updates, 1))


def main():
    rows, rows_per_move, evaluations = shares()
    snapshot, by_steps = GAME.networks.new(), {}
    measured = costs(snapshot, rows)
    for steps in range(0, MARKS[-1], STRIDE):
        if larger := GAME.networks.grown(snapshot, steps):
            snapshot, measured = larger, costs(larger, rows)
        if larger or not steps:
            batch, update = (f"{line[0] * 1e6:.0f} + {line[1] * 1e6:.0f} n us" for line in measured)
            print(f"from {steps:,} moves: a batch takes {batch}, and an update {update}", flush=True)
        by_steps[steps] = measured
    for cores in 2, 43, 400:
        roles, seconds = plan(CONFIG, [Hardware("host", 1.0)] * cores), 0.0
        trainers, workers = len(roles["trainer"]), len(roles["selfplay"])
        print(f"{cores} cores, as {trainers} trainers and {workers} workers:")
        for steps, (batch, update) in by_steps.items():
            in_flight = min(GAMES_PER_CORE * workers, sizes.games_at_once(steps, 0, 1))
            per_batch = batch(max(1, in_flight / workers))
            play = evaluations * sizes.simulations(CONFIG.search, steps) * per_batch / in_flight
            size = sizes.batch_size(CONFIG.trainer, steps)
            learn = CONFIG.replay.reuse * rows_per_move / size * update(size / trainers)
            seconds += STRIDE * (play + learn / cores if workers == cores else max(play, learn))
            if steps + STRIDE in MARKS:
                limit = "updates" if learn > play else "self-play"
                print(f"  {steps + STRIDE:,} moves in {seconds / 60:.1f} minutes, limited by {limit}")


if __name__ == "__main__":
    with machine_to_ourselves():
        main()
