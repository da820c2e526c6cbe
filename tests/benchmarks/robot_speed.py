"""Our speed beside the peers', on one thread each: python -m tests.benchmarks.robot_speed PART [--seeds ...].

updates: SAC updates per CPU-second, sampling included, beside Stable-Baselines3 with equal networks.
    The target is 1.5 times.
render: images per CPU-second, beside panda-gym's own call at the same size and view. The target is 1.8 times.
reach: CPU-seconds until 95% success on Reach, beside Stable-Baselines3 with hindsight and its defaults.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # Before numpy and torch start.

import argparse
import statistics
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.logger import Logger

from hpcrl.robot.roles.protocol import PolicyUpdate
from hpcrl.robot.roles.sac_collector import Collector
from hpcrl.robot.roles.sac_trainer import Trainer
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.construction import make_env
from hpcrl.robot.tasks.wrappers import UnsolvedStart
from hpcrl.runtime.report.metrics import Metrics
from hpcrl.runtime.store.budget import Counters
from tests.benchmarks import robot_learning
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second
from tests.robot.tasks import configured, resolved

ROUNDS, STORED_STEPS, UPDATES_AT_A_TIME = 3, 500, 10


def in_turns(works, seconds):
    rounds = [[per_cpu_second(work, seconds) for work in works] for _ in range(ROUNDS)]
    return [statistics.median(rates) for rates in zip(*rounds, strict=True)]


def peer_sac(hindsight, seed=0, **options):
    replay = {"replay_buffer_class": sb3.HerReplayBuffer} if hindsight else {}
    env = UnsolvedStart(panda.make("PandaReach-v3"))
    return sb3.SAC("MultiInputPolicy", env, seed=seed, device="cpu", **replay, **options)


def our_updates(hidden, hindsight):
    """The trainer's own turn, on steps from a real collector."""
    config, sent = resolved(f"sac.hidden={hidden}", f"sac.hindsight={hindsight}"), []
    job = SimpleNamespace(
        index=0,
        threads=1,
        device="cpu",
        stopping=False,
        resumed=False,
        progress=0.0,
        counters=Counters(),
        metrics=Metrics(),
        saved=lambda *_: [],
        random_stream=lambda *_: np.random.default_rng(0),
        count=lambda _: 1,
        unread=lambda *_: 0,
        newest=lambda _: PolicyUpdate(None),
        send=lambda message, _: sent.append(message),
        advance=lambda **_: None,
    )
    trainer, collecting = Trainer(job, config), Collector(job, config).run()
    while len(sent) * config.collector.steps < STORED_STEPS:
        next(collecting)
    for message in sent:
        trainer._take_in(message)
    return lambda: trainer._update(UPDATES_AT_A_TIME) or UPDATES_AT_A_TIME


def peer_updates(hidden, hindsight):
    model = peer_sac(
        hindsight, policy_kwargs={"net_arch": hidden}, learning_starts=STORED_STEPS, buffer_size=10_000
    )
    model.set_logger(Logger(None, []))
    model.learn(STORED_STEPS)
    return lambda: model.train(UPDATES_AT_A_TIME, 256) or UPDATES_AT_A_TIME


def updates(options):
    for hidden, hindsight in (([256, 256], False), ([64, 64], False), ([64, 64], True)):
        ours, peer = in_turns(
            [work(hidden, hindsight) for work in (our_updates, peer_updates)], options.seconds
        )
        print(f"{hidden}, hindsight {hindsight}: {ours:.0f} against {peer:.0f}, {ours / peer:.2f} times")


def render(options):
    for side, antialias in ((64, 1), (64, 2), (256, 2)):
        words = f"camera.width={side}", f"camera.height={side}", f"camera.antialias={antialias}"
        fine, coarse = (make_env(configured(*words, f"camera.meshes={m}"), None) for m in ("fine", "coarse"))
        view = {"render_target_position": np.array([0, -0.1, 0]), "render_distance": 0.7, "render_pitch": -35}
        own = panda.make(
            "PandaReach-v3", render_width=side * antialias, render_height=side * antialias, **view
        )
        for env in (fine, coarse, own):
            env.reset(seed=0)
        works = [
            lambda draw=draw: draw().size > 0 for draw in (fine.scene.image, coarse.scene.image, own.render)
        ]
        ours, faster, peer = in_turns(works, options.seconds / 2)
        print(
            f"{side} pixels, antialias {antialias}: {ours:.1f} against {peer:.1f}, {ours / peer:.2f} times. "
            f"With coarse meshes {faster:.1f}, {faster / peer:.1f} times."
        )


def peer_succeeds(model, env, seed):
    """In 95 of 100 episodes. It gives up at the sixth failure."""
    failures = 0
    for episode in range(100):
        observation, over = env.reset(seed=1000 * seed + episode)[0], False
        while not over:
            observation, _, success, truncated, _ = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            over = success or truncated
        if (failures := failures + (not success)) > 5:
            return False
    return True


def reach(options):
    """The peer is charged for `learn` alone. We are also charged for start-up, MPI and the evaluator."""
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            success, ours = robot_learning.learn("state", seed, directory)
        model, env, peer = peer_sac(True, seed), UnsolvedStart(panda.make("PandaReach-v3")), 0.0
        while not (done := peer_succeeds(model, env, seed)) and peer < options.give_up * ours:
            began = time.process_time()
            model.learn(500, reset_num_timesteps=False)
            peer += time.process_time() - began
        verdict = "had 95%" if done else "was given up short of 95%"
        print(f"  the peer {verdict} at {model.num_timesteps:,} steps and {peer:.1f} CPU-s")
        print(f"  we had {success:.0%} in {ours / peer:.2f} of its CPU time (target 0.5)", flush=True)


def main():
    parts = {"updates": updates, "render": render, "reach": reach}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", choices=parts, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--seconds", type=float, default=1.5, help="Of each round.")
    parser.add_argument(
        "--give-up", type=float, default=10, help="Stop the peer at this many times our CPU time."
    )
    options = parser.parse_args()
    with machine_to_ourselves():
        for part in options.parts:
            parts[part](options)


if __name__ == "__main__":
    main()
