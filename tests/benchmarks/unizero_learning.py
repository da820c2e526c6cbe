"""How soon 2 ranks reach the targets: python -m tests.benchmarks.unizero_learning pair --seeds 1 2 3.

A run is stopped once its own evaluation meets every target. `eval` then scores best.h5 from other start
states, and the run goes on if that falls short. On the way, each run is stopped after a few updates, to
score that checkpoint with its search and with its policy head alone.
"""

import argparse
import signal
import tempfile
import time
from pathlib import Path

from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

GOALS = {
    "pair": ((), {"CartPole-v1": 450, "Acrobot-v1": -120}),
    "pendulum": (("configs/unizero/pendulum.yaml",), {"Pendulum-v1": -250}),
}
MINUTES = 15


def score(run, episodes, *words):
    result = launch.run("hpcrl.unizero", "eval", run, f"eval.episodes={episodes}", *words, ranks=2)
    return launch.last_json(result)["tasks"]


def shown(tasks):
    return ", ".join(
        f"{n} {t['mean_return']:.0f} +- {1.96 * t['standard_error']:.0f}" for n, t in tasks.items()
    )


def rows_that_meet(directory, targets):
    rows = launch.metrics(directory)
    return [row for row in rows if all(row.get(f"eval/return/{n}", -1e9) >= t for n, t in targets.items())]


def train(command, directory, targets):
    """Train until one more evaluation meets the targets. Return whether there is budget left."""
    seen = len(rows_that_meet(directory, targets))
    with launch.Started(*command, ranks=2) as job:
        while job.process.poll() is None:
            if len(rows_that_meet(directory, targets)) > seen:
                job.process.send_signal(signal.SIGUSR1)
                break
            time.sleep(0.5)
        result = job.finish(expect=None)
    assert result.returncode in (0, 75), result.stderr
    return result.returncode == 75


def measure(options, seed, directory):
    files, targets = GOALS[options.goal]
    words = f"run.dir={directory}", f"run.seed={seed}", f"run.minutes={options.minutes}", *options.set
    command = "hpcrl.unizero", *files, *words
    print(f"{options.goal}, seed {seed}", flush=True)
    if options.early:
        launch.run(*command, f"run.updates={options.early}", ranks=2)
        for label, simulations in (("search", "null"), ("policy head", 0)):
            tasks = score(
                launch.checkpoints(directory)[-1], options.episodes, f"eval.simulations={simulations}"
            )
            print(f"  after {options.early} updates, {label}: {shown(tasks)}", flush=True)
    while True:
        can_go_on = train((*command, "run.updates=null"), directory, targets)
        tasks, last = score(directory, options.episodes), launch.metrics(directory)[-1]
        met = all(tasks[name]["mean_return"] >= target for name, target in targets.items())
        print(
            f"  after {last['seconds']:.0f} s and {last['steps']:,} steps, eval: {shown(tasks)}", flush=True
        )
        if met or not can_go_on:
            break
    print(f"  {'met' if met else 'MISSED'}", flush=True)
    if options.whole and can_go_on:
        launch.run(*command, ranks=2)
        tasks, last = (
            score(launch.checkpoints(directory)[-1], options.episodes),
            launch.metrics(directory)[-1],
        )
        print(f"  at the end, after {last['seconds']:.0f} s, the last weights: {shown(tasks)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goal", choices=GOALS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--early", type=int, default=1000, help="Updates before the comparison; 0 has none.")
    parser.add_argument("--whole", action="store_true", help="Then spend the rest of the budget.")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=MINUTES)
    parser.add_argument("--dir", help="Keep the runs here, for `python -m hpcrl plot`.")
    parser.add_argument("--set", nargs="*", default=[], help="More settings; learning.rate=0 is a control.")
    options = parser.parse_args()
    with machine_to_ourselves(), tempfile.TemporaryDirectory() as temporary:
        for seed in options.seeds:
            measure(options, seed, Path(options.dir or temporary, f"seed-{seed}"))


if __name__ == "__main__":
    main()
