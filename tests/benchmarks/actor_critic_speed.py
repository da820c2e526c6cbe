"""Steps per CPU-second beside Stable-Baselines3's A2C: python -m tests.benchmarks.actor_critic_speed TASK.

Both have the same network, environments, rollout length and one thread. Neither evaluates or counts start-up.
"""

import argparse
import statistics
import tempfile
import time

import cv2
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

from hpcrl.envs.construction import find_spec
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

ROLLOUT = 5
# The id, the number of environments, and the target ratio.
TASKS = {"cartpole": ("CartPole-v1", 32, 3.0), "pong": ("PongNoFrameskip-v4", 16, 1.5)}


class SharedTrunk(BaseFeaturesExtractor):
    """Our dense network's trunk under V-trace. The peer's default would give it two."""

    def __init__(self, space):
        super().__init__(space, 64)
        layers = torch.nn.Linear(*space.shape, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64), torch.nn.Tanh()
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, observations):
        return self.layers(observations)


def make_peer(env_id, envs):
    find_spec(env_id)
    if env_id == "CartPole-v1":
        network = {"features_extractor_class": SharedTrunk, "net_arch": []}
        return A2C(
            "MlpPolicy", make_vec_env(env_id, envs), n_steps=ROLLOUT, policy_kwargs=network, device="cpu"
        )
    return A2C("CnnPolicy", VecFrameStack(make_atari_env(env_id, envs), 4), n_steps=ROLLOUT, device="cpu")


def peer_rate(peer, seconds):
    chunk = peer.n_envs * ROLLOUT * 10
    before, began = peer.num_timesteps, time.process_time()
    while (spent := time.process_time() - began) < seconds:
        peer.learn(chunk, reset_num_timesteps=False)
    return (peer.num_timesteps - before) / spent


def our_rate(env_id, envs, ranks, seconds):
    """Return steps per CPU-second, summed over the ranks of the real command, and the network's size."""
    with tempfile.TemporaryDirectory() as directory:
        work = f"env.id={env_id}", f"actor.games={envs}", f"actor.rollout={ROLLOUT}", "learning.method=vtrace"
        run = f"run.dir={directory}", f"run.minutes={seconds / 60}", "run.steps=null", "run.threads=1"
        no_evaluation = "eval.every_seconds=1e6", "eval.last_seconds=0"
        launch.run("hpcrl.actor_critic", *work, *run, "run.device=cpu", *no_evaluation, ranks=ranks)
        last, weights = launch.metrics(directory)[-1], read_model(directory).model["weights"]
    return last["steps"] / last["cpu_seconds"], sum(
        a.size for n, a in weights.items() if n.endswith(("weight", "bias"))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--envs", type=int)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    env_id, envs, target = TASKS[options.task]
    envs = options.envs or envs
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    ratios = {1: [], 2: []}
    with machine_to_ourselves():
        peer = make_peer(env_id, envs).learn(envs * ROLLOUT * 2)
        for _ in range(options.rounds):
            theirs = peer_rate(peer, options.seconds)
            line = f"{env_id}, {envs} environments: A2C {theirs:,.0f} steps per CPU-second"
            for ranks, found in ratios.items():
                ours, size = our_rate(env_id, envs, ranks, options.seconds)
                assert size == sum(parameter.numel() for parameter in peer.policy.parameters())
                found.append(ours / theirs)
                line += f"; ours on {ranks}: {ours:,.0f} ({ours / theirs:.2f}x)"
            print(line, flush=True)
    for ranks, found in ratios.items():
        print(f"median ratio on {ranks} rank(s): {statistics.median(found):.2f} (target {target})")


if __name__ == "__main__":
    main()
