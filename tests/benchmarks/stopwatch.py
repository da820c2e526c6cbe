"""Timing a learner from inside its environment, so that ours and a peer are measured in one way.

Peers are installed in an environment of their own, so this module needs only gymnasium.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import time
from pathlib import Path

import gymnasium

from tests.benchmarks.harness import machine_to_ourselves

ROOT = Path(__file__).parents[2]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Stopwatch:
    """Runs from the first step until the last training episodes have a mean return at the target.

    Episodes that end after `steps` do not count. CPU time before the first step is the start-up.
    """

    def __init__(self, target, steps, episodes=10):
        self._target, self._most_steps, self._episodes = target, steps, episodes
        self._returns, self._steps, self._began = [], 0, None
        self._reached = {"seconds": math.inf, "steps": math.inf}

    @property
    def has_stopped(self):
        return self._reached["steps"] < math.inf

    def make_env(self, task, **options):
        return _Timed(gymnasium.make(task, disable_env_checker=True, **options), self)

    def step(self):
        if not self._steps:
            self._began = _cpu_seconds()
        self._steps += 1

    def end_episode(self, total_reward):
        self._returns.append(total_reward)
        if self.has_stopped or self._steps > self._most_steps or len(self._returns) < self._episodes:
            return
        if statistics.fmean(self._returns[-self._episodes :]) >= self._target:
            self._reached = {"seconds": _cpu_seconds() - self._began, "steps": self._steps}

    def report(self):
        """Print the line that `timed_run` reads."""
        print(json.dumps({"start_up": self._began, **self._reached}), flush=True)


class _Timed(gymnasium.Wrapper):
    def __init__(self, env, stopwatch):
        super().__init__(env)
        self._stopwatch, self._total_reward = stopwatch, 0.0

    def reset(self, *, seed=None, options=None):
        self._total_reward = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        self._stopwatch.step()
        result = self.env.step(action)
        self._total_reward += result[1]
        if result[2] or result[3]:
            self._stopwatch.end_episode(float(self._total_reward))
        return result


def _cpu_seconds():
    """Those of all of this process's threads, and of the children that it has waited for: a compiler's."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed_run(python, *arguments, **environment):
    """Run a program on one core, and return what its `Stopwatch` reported."""
    core = max(os.sched_getaffinity(0))
    result = subprocess.run(
        ["taskset", "-c", str(core), python, *map(str, arguments)],
        env=os.environ | ONE_THREAD | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def medians(reports):
    """A run that never reached the target counts as the slowest."""
    return {name: statistics.median(report[name] for report in reports) for name in reports[0]}


def main(description, sides, stopwatch, race):
    """Call `race(peer's python, seeds)`, which starts this command again with --side for each run."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="The interpreter that has the peer.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--side", choices=sides, help="Only train this side once, in this process.")
    options = parser.parse_args()
    if options.side:
        sides[options.side](stopwatch, options.seeds[0])
        stopwatch.report()
        return
    with machine_to_ourselves():
        race(options.python, options.seeds)
