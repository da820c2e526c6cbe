"""Speed per CPU-second at the reference's CartPole settings: python -m tests.benchmarks.unizero_speed."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As the commands do. It counts only before numpy is imported.

import argparse
import itertools
import statistics
import tempfile
import time
from unittest import mock

import numpy as np
import torch

from hpcrl.nn.optim import torch_device
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.unizero import cpu
from hpcrl.unizero.app import APP
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.replay import Replay
from hpcrl.unizero.roles.shard import TaskShard
from hpcrl.unizero.tasks.envs import describe_task
from hpcrl.unizero.warm_up import compile_kernels
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second
from tests.unizero.helpers import new_job, segments, train

REFERENCE = "configs/unizero/reference_cartpole.yaml"


def matrix_product():
    """Return GFLOP/s in float32."""
    a = torch.randn(1024, 1024)
    return per_cpu_second(lambda: (a @ a).numel() * 2 * 1024 / 1e9, 1)


def parts(config, seconds):
    """Return simulations and updates. Simulations pay for their environments and the replay too."""
    task, job, rounds = describe_task(config.env, "CartPole-v1"), new_job(config), itertools.count()
    learner = Learner(config, [task], torch.device("cpu"))
    shard = TaskShard(0, range(1), 0, learner, config)

    def collect():
        shard.begin_round(next(rounds))
        return finish(shard.collect(job, 0)).steps * config.search.simulations

    def update():
        finish(shard.add_gradient(config.learning.batch, 1.0))
        finish(learner.update(Group()))
        return 1

    while shard.replay.steps <= 2 * config.learning.batch:
        collect()
    updates = per_cpu_second(update, seconds)
    return per_cpu_second(collect, seconds), updates


def end_to_end(steps):
    """Return the steps of the real command, from its first update on, when it does a full share of them."""
    with tempfile.TemporaryDirectory() as directory:
        words = f"run.dir={directory}", f"run.steps={steps}", "run.threads=1", "run.log_seconds=0.2"
        launch.run("hpcrl.unizero", REFERENCE, *words)
        last = launch.metrics(directory)[-1]
    print(
        f"  {last['steps']:,} steps and {last['updates']:,} updates in {last['cpu_seconds']:.1f} CPU-seconds"
    )
    return last["updates"] / 0.25 / last["cpu_seconds"]


def against_autograd(*words):
    """Return the steps of a whole run with the backward pass by hand, over those with autograd."""
    rates = []
    for paths in (cpu, mock.Mock(can_run=lambda model: False)):
        with (
            tempfile.TemporaryDirectory() as directory,
            mock.patch("hpcrl.unizero.learning.learner.cpu", paths),
        ):
            config = resolve_config(APP, [*words, f"run.dir={directory}", "run.threads=1"])
            compile_kernels(config)
            began = time.process_time()
            trainer, _ = train(config)
            rates.append(trainer.state()["collected"][:, 0].sum() / (time.process_time() - began))
    return rates[0] / rates[1]


def sampling(config, priorities):
    """Return the microseconds to draw a batch and cut it, from ten thousand steps and from a million."""
    task, rng, costs = describe_task(config.env, "CartPole-v1"), np.random.default_rng(0), {}
    for size in (10_000, 1_000_000):
        replay = Replay(
            task, config.replay.model_copy(update={"capacity": size, "priorities": priorities}), 2
        )
        begins = np.broadcast_to(np.arange(25) == 0, (8, 25))
        for number in range(size // 200):  # Episodes of 100 steps, in four pieces.
            replay.add_segments(segments(task, 8, 25, rng, samples=1, begins=begins & (number % 4 == 0)), 0)
        costs[replay] = []
    for _, (replay, times) in itertools.product(range(5), costs.items()):
        began = time.process_time()
        for _ in range(200):
            cut_batch(replay, *replay.draw(256, rng), window=5, return_steps=5, discount=0.997)
        times.append((time.process_time() - began) / 200 * 1e6)
    return [statistics.median(times) for times in costs.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="For each measure in each round.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1500, help="Of the run from end to end.")
    options = parser.parse_args()
    torch_device("cpu", 1)
    keep_freed_memory()
    config = resolve_config(APP, [REFERENCE, "run.threads=1"])
    with machine_to_ourselves():
        print(f"float32 matrix product: {matrix_product():.0f} GFLOP/s (LightZero's core: 85)")
        for _ in range(options.rounds):
            simulations, updates = parts(config, options.seconds)
            print(f"simulations: {simulations:,.0f} (target 7,000); updates: {updates:.1f} (target 14)")
        print(f"steps, end to end: {end_to_end(options.steps):.1f} (target 40)")
        for words in (["run.steps=16000"], [REFERENCE, "run.steps=700"]):
            print(
                f"by hand over autograd, {' '.join(words)}: {against_autograd(*words):.2f} (kept from 1.25)"
            )
        for priorities in ("off", "error"):
            small, large = sampling(config, priorities)
            print(f"a batch, priorities {priorities}: {small:.0f} and {large:.0f} us (target: within 2x)")


if __name__ == "__main__":
    main()
