"""How soon 2 ranks learn a task: python -m tests.benchmarks.actor_critic_learning TASK --seed N.

Training stops when its evaluator sees the target, or with --whole at the end of the config's budget. `eval`
then scores the best model on other episodes, and training resumes if that falls short.
"""

import argparse
import signal
import tempfile
import time

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

TASKS = {"cartpole": (475, 1, 100), "strategy": (0.70, 20, 500)}  # Target, minutes, episodes.


def score(directory, episodes):
    return launch.last_json(
        launch.run("hpcrl.actor_critic", "eval", directory, f"eval.episodes={episodes}", ranks=2)
    )


def train(command, directory, bar):
    """Train until the evaluator's best exceeds `bar`. Return whether there is budget left."""
    with launch.Started(*command, ranks=2) as job:
        while job.process.poll() is None:
            if any(row.get("eval/best", -1e9) > bar for row in launch.metrics(directory)):
                job.process.send_signal(signal.SIGUSR1)
                break
            time.sleep(0.5)
        result = job.finish(expect=None)
    assert result.returncode in (0, 75), result.stderr
    return result.returncode == 75


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--dir", help="Keep the run here.")
    parser.add_argument("--set", nargs="*", default=[], help="More settings; learning.rate=0 is a control.")
    options = parser.parse_args()
    target, minutes, episodes = TASKS[options.task]
    with machine_to_ourselves(), tempfile.TemporaryDirectory() as temporary:
        directory = options.dir or temporary
        settings = f"run.dir={directory}", f"run.seed={options.seed}", f"run.minutes={minutes}", *options.set
        command = "hpcrl.actor_critic", f"configs/actor_critic/{options.task}.yaml", *settings
        bar = float("inf") if options.whole else target
        while True:
            can_go_on, result = train(command, directory, bar), score(directory, episodes)
            rows = launch.metrics(directory)
            if result["score"] >= target or not can_go_on:
                break
            bar = max(row.get("eval/best", bar) for row in rows)
    first = next((row for row in rows if row.get("eval/score", -1e9) >= target), None)
    met = result["score"] >= target and first is not None and first["seconds"] <= 60 * minutes
    print(f"{options.task}, seed {options.seed}: {'met' if met else 'MISSED'}")
    if first:
        print(f"  the evaluator saw {target} at {first['seconds']:.0f} s and {first['eval/steps']:,} steps")
    print(
        f"  after {rows[-1]['seconds']:.0f} s and {rows[-1]['steps']:,} steps, eval gives "
        f"{result['score']:.4g} ({result['low']:.4g} to {result['high']:.4g}) over {episodes} episodes"
    )


if __name__ == "__main__":
    main()
