"""Train on tasks with several agents, given only an id and minutes, and score them in a loop of its own.

python -m tests.benchmarks.multi_agent DIR TASK[=MINUTES]... [--seeds 1 2] [--set KEY=VALUE...]

Each is scored beside random play and the untrained policy. Where agents compete, the score is that against
random play or a script, with half a point for a draw. `share` is hpcrl's own part of a simple_spread run.
"""

import argparse
import itertools
import json
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hpcrl
from hpcrl.runtime.store.rundir import RunDirectory
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves
from tests.multi_agent.play import exploitability, play_episode, random_player

SNAPSHOTS = 5


class Task(NamedTuple):
    id: str
    minutes: float
    measure: str = "return"
    words: tuple[str, ...] = ()


SPREAD = "pettingzoo/mpe2.simple_spread_v4"
TASKS = {
    "spread": Task(SPREAD, 5),
    "continuous-spread": Task(SPREAD, 5, words=("env.options.continuous_actions=true",)),
    "listener": Task("pettingzoo/mpe2.simple_speaker_listener_v4", 5),
    "connect-four": Task("pettingzoo/pettingzoo.classic.connect_four_v3", 10, "snapshots"),
    "kuhn": Task("openspiel/kuhn_poker", 2, "exploitability"),
    "leduc": Task("openspiel/leduc_poker", 15, "exploitability"),
    "backgammon": Task("openspiel/backgammon", 15, "points"),
    "strategy": Task("pettingzoo/hpcrl.envs.strategy", 15, "script"),
}


def train(directory, task, minutes, words):
    """Return copies of best.h5 from evenly spaced times, of which the last is the finished run's."""
    shutil.rmtree(directory, ignore_errors=True)
    words = f"env.id={task.id}", *task.words, *words
    launch.run(
        "hpcrl.actor_critic", *words, f"run.dir={directory}/untrained", "learning.rate=0", "run.updates=1"
    )
    directory, copies = directory / "run", [directory / f"{number + 1}.h5" for number in range(SNAPSHOTS)]
    budget = f"run.dir={directory}", f"run.minutes={minutes}", "run.steps=null"
    with launch.Started("hpcrl.actor_critic", *words, *budget, ranks=2) as job:
        for number, copy in enumerate(copies[:-1], 1):
            while job.process.poll() is None and _seconds(directory) < 60 * minutes * number / SNAPSHOTS:
                time.sleep(1)
            if job.process.poll() is None:
                shutil.copy(directory / "best.h5", copy)
        job.finish(timeout=60 * minutes + 120)
    shutil.copy(directory / "best.h5", copies[-1])
    return copies


def _seconds(directory):
    return RunDirectory(directory).status().get("seconds", 0)


def mean_return(env, player, episodes=200):
    returns = [
        play_episode(env, dict.fromkeys(env.possible_agents, player), seed) for seed in range(episodes)
    ]
    return np.mean([np.mean(list(one.values())) for one in returns])


def points(env, player, opponent, games=400):
    """Return the player's share of the points, with each side in turn."""
    total = 0
    for seed in range(games):
        own, other = env.possible_agents[seed % 2], env.possible_agents[1 - seed % 2]
        returns = play_episode(env, {own: player, other: opponent}, seed)
        total += (1 + np.sign(returns[own] - returns[other])) / 2
    return total / games


def score(task, model, *, plays_at_random=False):
    agent = hpcrl.load(model)
    env = agent.make_env()
    at_random = random_player(env)
    player = at_random if plays_at_random else agent
    if task.measure == "return":
        return mean_return(env, player)
    if task.measure == "exploitability":
        return exploitability(task.id, None if player is at_random else agent)
    if task.measure == "script":
        return points(env, player, lambda observation, mask, agent: env.opponent_action("simple", agent), 200)
    return points(env, player, at_random, 200 if task.measure == "points" else 1000)


def later_against_earlier(copies):
    agents = [hpcrl.load(copy) for copy in copies]
    env = agents[0].make_env()
    pairs = itertools.combinations(range(len(agents)), 2)
    return {
        f"{late + 1} against {early + 1}": points(env, agents[late], agents[early]) for early, late in pairs
    }


def own_share(directory):
    """Return the share of a one-rank run's time that is not spent in the environment's methods."""
    from mpe2 import simple_spread_v4
    from pettingzoo.utils.conversions import aec_to_parallel_wrapper

    inside = 0.0

    def timed(method):
        def call(*arguments, **keywords):
            nonlocal inside
            began = time.perf_counter()
            result = method(*arguments, **keywords)
            inside += time.perf_counter() - began
            return result

        return call

    assert isinstance(simple_spread_v4.parallel_env(), aec_to_parallel_wrapper)
    for name in "reset", "step", "state":
        setattr(aec_to_parallel_wrapper, name, timed(getattr(aec_to_parallel_wrapper, name)))
    marks = []
    shutil.rmtree(directory, ignore_errors=True)
    settings = {"env.id": SPREAD, "run.dir": str(directory), "run.minutes": 0.4, "run.threads": 1}
    hpcrl.train("actor_critic", settings, callback=lambda row: marks.append((time.perf_counter(), inside)))
    seconds, in_env = np.subtract(marks[-1], marks[0])
    return 1 - in_env / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tasks", nargs="+", help=", ".join([*TASKS, "share"]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--set", nargs="+", default=[])
    options = parser.parse_args()
    for word in options.tasks:
        name, _, minutes = word.partition("=")
        if name == "share":
            with machine_to_ourselves():
                print(f"hpcrl's own share: {own_share(options.directory / name):.1%}", flush=True)
            continue
        task = TASKS[name]
        for seed in options.seeds:
            directory, words = options.directory / f"{name}-{seed}", [f"run.seed={seed}", *options.set]
            with machine_to_ourselves():
                copies = train(directory, task, float(minutes or task.minutes), words)
            result = {"task": word, "seed": seed, "steps": RunDirectory(directory / "run").status()["steps"]}
            result |= {"trained": score(task, copies[-1]), "untrained": score(task, directory / "untrained")}
            result["random"] = score(task, copies[-1], plays_at_random=True)
            if task.measure == "exploitability":
                result["on the way"] = [round(score(task, copy), 3) for copy in copies[:-1]]
            if task.measure == "snapshots":
                result |= later_against_earlier(copies)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
