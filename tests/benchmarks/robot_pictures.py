"""SAC on a task that needs a picture and a vector together: python -m tests.benchmarks.robot_pictures.

A run is given only the task and a budget. The best score is 10, and with either part dropped it is 5.
"""

import argparse
import itertools
import tempfile

import hpcrl
from tests import launch

TASK = "tests.robot.tasks:PictureAndVectorContinuous-v0"
SHOWN = {"both": {}, "picture": {"env.drop": ["swap"]}, "vector": {"env.drop": ["picture"]}}
EPISODES = 100


def score(run):
    """Return the best model's mean return in episodes that training has not seen."""
    agent, total = hpcrl.load(run), 0.0
    env = agent.make_env()
    for seed in range(EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, is_over = total + reward, terminated or truncated
    return total / EPISODES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shown", choices=SHOWN, nargs="+", default=SHOWN)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=2500)
    options = parser.parse_args()
    for shown, seed in itertools.product(options.shown, options.seeds):
        with tempfile.TemporaryDirectory() as run:
            settings = {"env.id": TASK, "run.steps": options.steps, "run.seed": seed, "run.dir": run}
            hpcrl.train("robot", settings | SHOWN[shown])
            seconds = launch.metrics(run)[-1]["cpu_seconds"]
            print(f"{shown}, seed {seed}: {score(run):.2f} after {seconds:.0f} CPU-s", flush=True)


if __name__ == "__main__":
    main()
