"""Measure studies on two cores: python -m tests.benchmarks.studies DIRECTORY busy|tuning|many|coverage ..."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from hpcrl.tools.comparison.intervals import estimate_iqm, estimate_mean, performance_profile
from hpcrl.tools.status import status
from hpcrl.tools.study.trial import BEST_FOLDER, RECORD, trials_in
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves
from tests.tools.test_intervals import draw, students_width

LONG = 3600
LENGTHS = 200_000, 50_000, 400_000, 100_000
ACROBOT_STEPS, ACROBOT_SOLVED = 250_000, -100
POOR_RANGES = (
    "learning.rate=1e-6:1:log",
    "learning.reward_scale=1e-3:100:log",
    "learning.entropy_weight=1e-4:10:log",
)


def timed(*words, ranks=1):
    began = time.monotonic()
    result = launch.run("hpcrl", *words, ranks=ranks, timeout=LONG)
    return time.monotonic() - began, result


def busy(folder):
    """Twelve runs of four lengths, as a study and as a loop."""
    words = "actor_critic", "configs/actor_critic/cartpole.yaml", "learning.method=vtrace"
    timed(*words, "run.steps=1000", f"run.dir={folder}/compiling")
    grid = "--vary", f"run.steps={','.join(map(str, LENGTHS))}", "--vary", "run.seed=0,1,2"
    psutil.cpu_percent()
    study, _ = timed("sweep", *words, f"run.dir={folder}/study", *grid, ranks=2)
    load = psutil.cpu_percent()
    loop = sum(
        timed(*words, f"run.steps={steps}", f"run.seed={seed}", f"run.dir={folder}/{steps}-{seed}")[0]
        for steps in LENGTHS
        for seed in range(3)
    )
    print(f"The study took {study:.0f} s, with the cores {load:.0f}% busy.")
    print(f"That is {study / loop:.0%} of the loop's {loop:.0f} s.")


def tuning(folder, seed=0):
    words = "sweep", "actor_critic", "env.id=Acrobot-v1", f"run.steps={ACROBOT_STEPS}", f"run.seed={seed}"
    words += "eval.episodes=32", "learning.method=vtrace"
    ranges = [word for span in POOR_RANGES for word in ("--tune", span)]
    seconds, _ = timed(*words, f"run.dir={folder}/study", *ranges, "--trials", 30, "--new-seeds", 4, ranks=2)
    trials = trials_in(folder / "study")
    steps = sum(status(trial.path)["steps"] for trial in trials)
    scores = [trial.score for trial in trials if trial.state == "finished"]
    saved = 1 - steps / (len(trials) * ACROBOT_STEPS)
    print(f"In {seconds:.0f} s, {len(scores)} of {len(trials)} trials finished.")
    print(f"Pruning saved {saved:.0%} of the steps.")
    print(f"The scores, where {ACROBOT_SOLVED} is solved:", ", ".join(f"{score:.0f}" for score in scores))
    again = trials_in(folder / "study" / BEST_FOLDER)
    print("The best settings with new seeds:", ", ".join(f"{trial.score:.0f}" for trial in again))


def many(folder):
    """A thousand trials: the CPU time and the largest rank's memory on the way, and then the report's."""
    words = "sweep", "ncnes", "tests/ncnes/tiny.yaml", "run.steps=200", f"run.dir={folder}"
    rates, seeds = (",".join(map(str, values)) for values in (np.arange(1, 101) / 100, range(10)))
    with launch.Started(
        "hpcrl", *words, "--vary", f"learning.rate={rates}", "--vary", f"run.seed={seeds}", ranks=2
    ) as job:
        for count in (250, 500, 990):
            job.wait_until(
                lambda count=count: time.sleep(1) or len(list(folder.glob(f"*/{RECORD}"))) >= count, LONG
            )
            memory = max(rank.memory_info().rss for rank in job.ranks())
            seconds = sum(sum(rank.cpu_times()[:2]) for rank in job.ranks())
            print(f"{count} trials: {seconds:.0f} CPU-s, {memory / 2**20:.0f} MiB", flush=True)
        job.finish()
    for runs in (sorted(folder.glob("*_seed-[0-4]")), [folder]):
        before = sum(os.times()[2:4])
        _, result = timed("report", *runs, "--json", "--out", folder / "report.html")
        seconds = sum(os.times()[2:4]) - before
        count = sum(group["runs"] for group in launch.last_json(result)["groups"])
        print(f"A report on {count} runs: {seconds:.0f} CPU-s")


def coverage(folder):
    """How often an interval holds the true value in 4,000 samples, and its mean width against Student's."""
    rng, thresholds = np.random.default_rng(0), np.linspace(0.025, 0.975, 20)
    for tasks, seeds in (1, 3), (1, 5), (1, 10), (3, 10):
        for kind in "normal", "pass-or-fail", "exponential":
            scores, (bounds, *_), *truths = zip(
                *(draw(kind, rng, tasks, seeds) for _ in range(4000)), strict=True
            )
            students = np.mean([students_width(sample) for sample in scores])
            for estimate, truth in zip((estimate_mean, estimate_iqm), truths, strict=True):
                _, low, high = np.array([estimate(sample, bounds) for sample in scores]).T
                share, width = np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / students
                print(
                    f"{tasks} x {seeds}, {kind}, {estimate.__name__}: {share:.1%}, {width:.2f} times as wide"
                )
        profiles = [performance_profile(rng.random((tasks, seeds)), thresholds) for _ in range(4000)]
        _, low, high = np.stack(profiles, 1)
        print(
            f"{tasks} x {seeds}, profile: {np.mean((low <= 1 - thresholds) & (1 - thresholds <= high)):.1%}"
        )


if __name__ == "__main__":
    with machine_to_ourselves():
        for name in sys.argv[2:]:
            {"busy": busy, "tuning": tuning, "many": many, "coverage": coverage}[name](
                Path(sys.argv[1], name).absolute()
            )
