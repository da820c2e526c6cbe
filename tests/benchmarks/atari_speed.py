"""What a step of Atari costs: python -m tests.benchmarks.atari_speed parts|peer [GAME ...]

`parts` times the emulator, acting and a gradient, on the screens of random play. `peer` compares the whole
command on 2 ranks with Stable-Baselines3's PPO at the RL Zoo's settings, and with the emulator alone. Neither
side evaluates or counts its start-up.
"""

import argparse
import contextlib
import tempfile
from unittest import mock

import cv2
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from hpcrl.actor_critic.envs import make_envs
from hpcrl.actor_critic.model import starting_model
from hpcrl.nn.encoders import layers
from hpcrl.rl.on_policy.networks.plain import build_network
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.heap import keep_freed_memory
from tests import launch
from tests.actor_critic.helpers import configure
from tests.benchmarks.harness import machine_to_ourselves, per_cpu_second

GAMES, MINIBATCH, SECONDS = 32, 256, 20
ZOO = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1, "ent_coef": 0.01}
ZOO_GAMES = 8


def random_play(env_id, seconds):
    """Return the emulator's steps per CPU-second, the untrained model, and the last steps' screens."""
    config, rng, screens = configure(f"env.id={env_id}"), np.random.default_rng(0), []
    model = starting_model(config, None)
    with contextlib.closing(make_envs(config.env, model.spaces, GAMES)) as envs:
        finish(envs.reset(range(GAMES)))

        def step():
            screens.append(finish(envs.step(rng.integers(model.spaces.outputs, size=GAMES)))[0])
            del screens[: -config.actor.rollout]
            return GAMES

        rate = per_cpu_second(step, seconds)
    return rate, model, np.concatenate(screens)


def parts(env_id):
    emulator, model, screens = random_play(env_id, 2)
    model.normalisation["0.shift"][:] = screens.mean(0).ravel()
    network = build_network(model, torch.device("cpu"))
    newest = torch.from_numpy(screens[-GAMES:])
    drawn = torch.from_numpy(np.random.default_rng(0).permutation(screens)[:MINIBATCH])

    @torch.no_grad()
    def act():
        return len(network(newest)[1])

    def gradient():
        network(drawn)[0].sum().backward()
        return MINIBATCH

    rates = {"the emulator": emulator, "acting": per_cpu_second(act, 1)}
    network.train()
    with mock.patch.object(layers, "CPU_HAS_BFLOAT16", False):
        rates["a gradient in float32"] = per_cpu_second(gradient, 1.5)
    if layers.CPU_HAS_BFLOAT16:
        rates["a gradient in bfloat16"] = per_cpu_second(gradient, 1.5)
    times = ", ".join(f"{name} {1e6 / rate:.0f}" for name, rate in rates.items())
    print(f"{env_id} in microseconds a step: {times}")


def peer(env_id):
    emulator, *_ = random_play(env_id, 4)
    # The id skips the frames and makes the actions stick.
    envs = VecFrameStack(make_atari_env(env_id, ZOO_GAMES, wrapper_kwargs={"frame_skip": 1}), 4)
    ppo = PPO("CnnPolicy", envs, device="cpu", **ZOO)

    def learn():
        ppo.learn(ZOO_GAMES * ZOO["n_steps"], reset_num_timesteps=False)
        return ZOO_GAMES * ZOO["n_steps"]

    theirs = per_cpu_second(learn, SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        words = f"env.id={env_id}", f"run.dir={directory}", f"run.minutes={SECONDS / 60}", "run.device=cpu"
        launch.run("hpcrl.actor_critic", *words, "eval.every_seconds=1e6", "eval.last_seconds=0", ranks=2)
        last = launch.metrics(directory)[-1]
    ours = last["steps"] / last["cpu_seconds"]
    print(
        f"{env_id}: {ours:,.0f} steps per CPU-second, {ours / theirs:.2f} times the peer's {theirs:,.0f}, "
        f"and {ours / emulator:.0%} of the emulator's {emulator:,.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["parts", "peer"])
    parser.add_argument("games", nargs="*", default=["MsPacman"])
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with machine_to_ourselves():
        for game in options.games:
            {"parts": parts, "peer": peer}[options.measure](f"ALE/{game}-v5")


if __name__ == "__main__":
    main()
