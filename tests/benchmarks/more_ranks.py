"""Steps to solve a task on 2 ranks and on more: python -m tests.benchmarks.more_ranks [TASK ...] --ranks 2 8

Each job plans for as many cores as it has ranks. A task is solved when the run's own evaluation, which
training waits for, first meets the target.
"""

import argparse
import signal
import statistics
import tempfile

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

TASKS = {  # The command, the metric and its target.
    "actor_critic": (
        "actor_critic configs/actor_critic/cartpole.yaml learning.method=vtrace eval.every_steps=10000",
        "eval/score",
        475,
    ),
    "unizero": (
        "unizero configs/unizero/pendulum.yaml eval.every_steps=2000",
        "eval/return/Pendulum-v1",
        -250,
    ),
    "sac": ("robot eval.every_steps=250 eval.wait=true", "eval/success_rate", 0.95),
    "ppo": (
        "robot configs/robot/reach_ppo.yaml eval.every_steps=1000 eval.wait=true eval.selection_episodes=20",
        "eval/success_rate",
        0.95,
    ),
}


def steps_to_solve(task, ranks, seed):
    command, metric, target = TASKS[task]
    with tempfile.TemporaryDirectory() as directory:

        def solved():
            return [row for row in launch.metrics(directory) if row.get(metric, -1e9) >= target]

        settings = f"run.dir={directory}", f"run.seed={seed}", f"run.cores={ranks}", "run.log_seconds=0.2"
        with launch.Started(*f"hpcrl.{command}".split(), *settings, ranks=ranks) as job:
            job.wait_until(lambda: solved() or job.process.poll() is not None, timeout=900)
            if job.process.poll() is None:
                job.process.send_signal(signal.SIGUSR1)
            job.finish(expect=None)
        return next((row.get("eval/steps", row["steps"]) for row in solved()), float("inf"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    with machine_to_ourselves():
        for task in options.tasks:
            for ranks in options.ranks:
                steps = [steps_to_solve(task, ranks, seed) for seed in options.seeds]
                print(f"{task} on {ranks} ranks: {steps}, mean {statistics.mean(steps):,.0f}", flush=True)


if __name__ == "__main__":
    main()
