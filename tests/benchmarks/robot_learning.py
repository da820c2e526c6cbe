"""How soon 2 ranks learn a task: python -m tests.benchmarks.robot_learning TASK --seeds 1 2 3.

Training stops when its evaluator sees the target. `eval` then scores best.h5 on 100 other episodes, and if
that falls short, training resumes and the next try has new episodes. Times are of the whole commands,
start-up and `eval` included.
"""

import argparse
import resource
import signal
import tempfile
import time
from pathlib import Path

from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

CONFIGS = "configs/robot"
TASKS = {  # The success to reach, the minutes allowed, and the settings.
    "state": (0.95, 1, []),
    "keypoints": (0.90, 10, [f"{CONFIGS}/reach_keypoints.yaml"]),
    "feature_points": (0.70, 45, [f"{CONFIGS}/reach_feature_points.yaml"]),
    "control": (0.70, 10, [f"{CONFIGS}/reach_keypoints.yaml", "observation.keypoints=false"]),
    "ppo": (0.95, 10, [f"{CONFIGS}/reach_ppo.yaml"]),
    "push": (1.01, 30, [f"{CONFIGS}/push.yaml"]),
}


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best_success(directory, after_steps):
    """Return the evaluator's success with the weights in best.h5, if they are newer than `after_steps`."""
    rows = [row for row in launch.metrics(directory) if "eval/score" in row]
    best = max(rows, key=lambda row: row["eval/score"], default=None)
    return best["eval/success_rate"] if best and best["eval/steps"] > after_steps else 0


def train(command, directory, target, after_steps):
    """Return whether there is budget left."""
    with launch.Started(*command, ranks=2) as job:
        while job.process.poll() is None and best_success(directory, after_steps) < target:
            time.sleep(0.25)
        if job.process.poll() is None:
            job.process.send_signal(signal.SIGUSR1)
        result = job.finish(expect=None)
    assert result.returncode in (0, 75), result.stderr
    return result.returncode == 75


def make_autoencoder(directory, seed):
    images, autoencoder, began = directory / "images", directory / "autoencoder", time.monotonic()
    options = {"ranks": 2, "timeout": 45 * 60}
    launch.run(
        "hpcrl.robot", "collect", images, *TASKS["feature_points"][2], f"run.seed={seed * 10**6}", **options
    )
    collected = time.monotonic()
    words = (
        f"{CONFIGS}/autoencoder/reach.yaml",
        f"run.dir={autoencoder}",
        f"dataset.dir={images}",
        f"run.seed={seed}",
    )
    launch.run("hpcrl.robot.autoencoder", *words, **options)
    print(f"  dataset: {collected - began:.0f} s, autoencoder: {time.monotonic() - collected:.0f} s")
    print(launch.run("hpcrl.robot.autoencoder", "eval", autoencoder).stdout, end="", flush=True)
    return f"observation.autoencoder={autoencoder}"


def learn(task, seed, directory, *, minutes=None, settings=(), margin=0.0):
    """Print how it went. Return the success, and the CPU-seconds of the training commands."""
    target, allowed, words = TASKS[task]
    run, began, cpu_seconds, tried_steps = Path(directory, "run"), time.monotonic(), 0.0, 0
    print(f"{task}, seed {seed}:", flush=True)
    if task == "feature_points":
        words = [*words, make_autoencoder(Path(directory), seed)]
    budget = (minutes or allowed) - (time.monotonic() - began) / 60
    command = (
        "hpcrl.robot",
        *words,
        f"run.dir={run}",
        f"run.seed={seed}",
        "run.steps=null",
        f"run.minutes={budget}",
    )
    for attempt in range(1, 1000):
        before = children_cpu_seconds()
        can_go_on = train([*command, *settings], run, target + margin, tried_steps)
        cpu_seconds += children_cpu_seconds() - before
        scoring = "eval", run, "eval.episodes=100", f"run.seed={1000 * seed + attempt}"
        result, tried_steps = (
            launch.last_json(launch.run("hpcrl.robot", *scoring, ranks=2)),
            read_model(run).model["steps"],
        )
        seconds, last = time.monotonic() - began, launch.metrics(run)[-1]
        success = "{success_rate:.0%} ({success_low:.0%} to {success_high:.0%})".format(**result)
        print(
            f"  at {seconds:.0f} s, eval gives {success} for the model of step {tried_steps:,}. Training had",
            f"{last['steps']:,} steps, {last['seconds']:.0f} s, and with start-up {cpu_seconds:.1f} CPU-s.",
            flush=True,
        )
        if result["success_rate"] >= target or not can_go_on:
            break
    if task not in ("control", "push"):
        met = result["success_rate"] >= target and seconds <= 60 * allowed
        print(f"  {target:.0%} within {allowed} min: {'met' if met else 'MISSED'}", flush=True)
    return result["success_rate"], cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--minutes", type=float, help="Give up sooner than the target allows.")
    parser.add_argument("--margin", type=float, default=0.0, help="The evaluator must see this much more.")
    parser.add_argument("--dir", help="Keep the runs here.")
    parser.add_argument("--set", nargs="*", default=[], help="More settings for the policy.")
    options = parser.parse_args()
    with machine_to_ourselves(), tempfile.TemporaryDirectory() as temporary:
        for seed in options.seeds:
            directory = Path(options.dir or temporary, f"{options.task}-{seed}")
            learn(
                options.task,
                seed,
                directory,
                minutes=options.minutes,
                settings=options.set,
                margin=options.margin,
            )


if __name__ == "__main__":
    main()
