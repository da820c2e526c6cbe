"""Project a 15x15 run's time on many cores: python -m tests.benchmarks.gomoku_projection

At each size of network it times, on one core, a batch of self-play, an update, the publishing and loading of
weights, and the intake of games. Between two real ranks it times the sums and the messages. A sum over T
trainers counts as log2(T) of those, rounded up. It then adds up the time of whichever role is slower, with
the ranks that a run of each budget is given. Each larger network is taken to play as soon as it is due.
"""

import math
from typing import NamedTuple

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.learning.batches import make_batch
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.roles.inference import GAMES_PER_CORE
from hpcrl.alphazero.roles.worker import EVALUATIONS_PER_LOAD
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.app import plan
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.optim import torch_device
from hpcrl.runtime.catalogue import PRETRAINED_FILE
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.router import FAN_OUT
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

CONFIG = resolve.build(GomokuConfig, resolve.given_values(GomokuConfig, ["configs/gomoku/15x15.yaml"]))
GAME, RNG = Gomoku(CONFIG), np.random.default_rng(0)
MARKS, STRIDE = (10**6, 10**7, 3 * 10**7), 10_000


def playing(snapshot, games):
    play, network = SelfPlay(GAME, CONFIG, games, RNG), inference_for(snapshot)
    play.fill(games)
    return play, lambda: play.step(network) or 1


def shares():
    """Return a trained network's rows to learn from, their games, and the evaluations for each simulation."""
    play, step = playing(Snapshot.of_model(read_model(PRETRAINED_FILE).model), 16)
    for _ in range(4000):
        step()
    games = play.take_finished()
    return (
        games.positions(GAME),
        games,
        play.searches.evaluations / len(games.moves) / sizes.FIRST_SIMULATIONS,
    )


class Costs(NamedTuple):
    """In seconds."""

    batch: np.poly1d  # Of self-play, by its games.
    update: np.poly1d  # By its positions.
    sums: float  # Of an update, between two trainers: the gradient, and the counts before it.
    publishing: float
    loading: float  # Of published weights, by a worker that also passes them on.
    game_message: float  # Of one game.
    intake: float  # Of one game, by a trainer.


def costs(snapshot, rows, games):
    learner, network = (
        Learner(GAME, snapshot, CONFIG.trainer, torch_device("cpu", 1)),
        inference_for(snapshot),
    )

    def seconds(work):
        return np.median([1 / per_cpu_second(lambda: (work(), 1)[1], 0.06) for _ in range(7)])

    def update(count, diagnose=False):
        drawn = RNG.integers(len(rows["result"]), size=count)
        batch = make_batch(GAME, {name: column[drawn] for name, column in rows.items()}, np.zeros(count, int))
        finish(learner.update(batch, count, Group(), diagnose=diagnose))

    def batch_seconds(count):
        _, step = playing(snapshot, count)
        seconds(step)  # Openings cost more than the rest of a game.
        return seconds(step)

    length = round(games.lengths.mean())
    one = Games.of([(GAME.new_state(range(length)), [np.ones(GAME.actions)] * length)], GAME.actions)
    in_bytes = [str(size) for size in (40, 4 * len(learner.optimiser.parameters), one.policies.nbytes)]
    timed = launch.last_json(launch.run("tests.benchmarks.transfers", *in_bytes, ranks=2))
    counts, weights, game = (timed[size] for size in in_bytes)
    diagnosis = seconds(lambda: update(16, diagnose=True)) - seconds(lambda: update(16))
    return Costs(
        batch=np.poly1d(np.polyfit((2, 32), [batch_seconds(n) for n in (2, 32)], 1)),
        update=np.poly1d(np.polyfit((8, 128), [seconds(lambda n=n: update(n)) for n in (8, 128)], 1)),
        sums=counts["sum"] + weights["sum"],
        publishing=diagnosis + seconds(learner.snapshot) + FAN_OUT * weights["message"],
        loading=seconds(lambda: network.load(snapshot.weights)) + weights["message"],
        game_message=game["message"],
        intake=seconds(lambda: one.positions(GAME, CONFIG.replay.value_lambda)),
    )


def minutes_to(mark, cores, by_steps, rows_per_move, evaluations, game_length):
    """Return the minutes, the trainers, and which role limits the job at the end."""
    config = CONFIG.model_copy(update={"run": CONFIG.run.model_copy(update={"steps": mark})})
    roles, seconds = plan(config, [Hardware("host", 1.0)] * cores), 0.0
    trainers, workers = len(roles["trainer"]), len(roles["selfplay"])
    for steps in range(0, mark, STRIDE):
        cost, size = by_steps[steps], sizes.batch_size(CONFIG.trainer, steps)
        updates = CONFIG.replay.reuse * rows_per_move / size  # All from here on is for one move.
        publications = updates / CONFIG.trainer.publish_every
        learn = updates * (cost.update(size / trainers) + math.ceil(math.log2(trainers)) * cost.sums)
        learn += publications * cost.publishing + (cost.game_message + cost.intake) / game_length / trainers
        in_flight = min(GAMES_PER_CORE * workers, sizes.games_at_once(steps, 0, 1))
        leaves = evaluations * sizes.simulations(CONFIG.search, steps)
        play = leaves * cost.batch(max(1, in_flight / workers)) / in_flight
        play += min(publications, leaves / workers / EVALUATIONS_PER_LOAD) * cost.loading
        play += cost.game_message / game_length / workers
        seconds += STRIDE * (play + learn / cores if workers == cores else max(play, learn))
    return seconds / 60, trainers, "updates" if learn > play else "self-play"


def main():
    rows, games, evaluations = shares()
    snapshot, by_steps = GAME.networks.new(), {}
    for steps in range(0, MARKS[-1], STRIDE):
        if (larger := GAME.networks.grown(snapshot, steps)) or not steps:
            snapshot = larger or snapshot
            cost = costs(snapshot, rows, games)
            batch, update = (f"{line[0] * 1e6:.0f} + {line[1] * 1e6:.0f} n" for line in cost[:2])
            others = ", ".join(f"{name} {getattr(cost, name) * 1e6:.0f}" for name in Costs._fields[2:])
            print(f"from {steps:,} moves, in µs: batch {batch}, update {update}, {others}", flush=True)
        by_steps[steps] = cost
    for mark in MARKS:
        work = by_steps, len(rows["result"]) / len(games.moves), evaluations, games.lengths.mean()
        for cores in 2, 43, 400:
            minutes, trainers, limit = minutes_to(mark, cores, *work)
            print(f"{mark:,} moves, {cores} cores, {trainers} trainers: {minutes:.2f} minutes, by {limit}")


if __name__ == "__main__":
    with machine_to_ourselves():
        main()
