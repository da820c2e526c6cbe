"""CPU time to a target beside Stable-Baselines3: python -m tests.benchmarks.zoo DIRECTORY NAME [--seed N].

DIRECTORY is one in which `tests.benchmarks.defaults` has run NAME. The peer has the RL Zoo's settings and one
thread. Both sides stop the clock when their last 20 training episodes first have a mean at the target.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from hpcrl.tools.study.trial import trials_in
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

EPISODES = 20
LANDER = {
    "n_steps": 1024,
    "batch_size": 64,
    "n_epochs": 4,
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "ent_coef": 0.01,
}
# The task, the target, the method, its environments and its settings.
PEERS = {
    "lander": ("LunarLander-v3", 200, PPO, 16, LANDER),
    "cheetah": ("HalfCheetah-v5", 5000, SAC, 1, {"learning_starts": 10_000}),
}


class Stopwatch(BaseCallback):
    def __init__(self, target, limit):
        super().__init__()
        self.target, self.limit, self.began, self.returns = target, limit, time.process_time(), []

    def _on_step(self):
        self.returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        self.seconds = time.process_time() - self.began
        self.mean = np.mean(self.returns[-EPISODES:]) if len(self.returns) >= EPISODES else -np.inf
        return self.mean < self.target and self.seconds < self.limit


def our_seconds(run, target):
    """Return the CPU-seconds of all ranks, evaluation included. A row of metrics is a mean of episodes."""
    rows = [row for row in launch.metrics(run) if "episode_return" in row]
    counts = np.diff([0, *(row["steps"] for row in rows)]) / [row["episode_length"] for row in rows]
    for last, row in enumerate(rows):
        first = next((n for n in range(last, -1, -1) if counts[n : last + 1].sum() >= EPISODES), 0)
        returns = [earlier["episode_return"] for earlier in rows[first : last + 1]]
        if np.average(returns, weights=counts[first : last + 1] + 1e-9) >= target:
            return row["cpu_seconds"], row["steps"]
    raise SystemExit(f"{run} never reached {target}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--give-up", type=float, default=10, help="Stop the peer at this multiple of our time."
    )
    options = parser.parse_args()
    task, target, method, envs, settings = PEERS[options.name]
    trials = trials_in(options.directory / options.name)
    ours, steps = our_seconds(next(t.path for t in trials if t.values["run.seed"] == options.seed), target)
    torch.set_num_threads(1)
    with machine_to_ourselves():
        env = make_vec_env(task, envs, seed=options.seed)
        peer = method("MlpPolicy", env, seed=options.seed, device="cpu", **settings)
        peer.learn(10**8, watch := Stopwatch(target, options.give_up * ours))
    print(f"{task}, seed {options.seed}: ours took {ours:.0f} CPU-s and {steps:,} steps.")
    print(f"The peer has {watch.mean:.0f} after {watch.seconds:.0f} CPU-s and {peer.num_timesteps:,} steps.")
    print(f"The ratio is {ours / watch.seconds:.2f}.")


if __name__ == "__main__":
    main()
