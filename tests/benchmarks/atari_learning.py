"""The actor-critic's defaults on Atari: python -m tests.benchmarks.atari_learning DIRECTORY [GAME ...]

Each game gets only its id and a budget, on 2 ranks. Its best model and random play each get 30 fresh games.
The same line again resumes.
"""

import argparse
import contextlib
import statistics
from pathlib import Path

import hpcrl
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves
from tests.benchmarks.ncnes_task import episode_scores

GAMES = "Boxing", "Breakout", "MsPacman", "Pong", "Qbert", "Seaquest"
EPISODES = 30


def random_score(run):
    with contextlib.closing(hpcrl.load(run).make_env()) as env:
        env.action_space.seed(0)
        return statistics.fmean(episode_scores(env, lambda _: env.action_space.sample(), range(EPISODES)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("games", nargs="*", default=GAMES)
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    for game in options.games:
        run = options.directory.absolute() / game
        words = f"env.id=ALE/{game}-v5", f"run.steps={options.steps}", f"run.dir={run}"
        with machine_to_ourselves():
            launch.run("hpcrl.actor_critic", *words, ranks=2, timeout=None)
        last = {key: value for row in launch.metrics(run) for key, value in row.items()}
        scored = launch.run(
            "hpcrl.actor_critic", "eval", run, f"eval.episodes={EPISODES}", ranks=2, timeout=None
        )
        found = launch.last_json(scored)
        print(
            f"{game}: {found['mean_return']:,.1f} ({found['low']:,.1f} to {found['high']:,.1f}), where "
            f"random play has {random_score(run):,.1f}. {last['steps']:,} steps took "
            f"{last['seconds'] / 60:.1f} minutes and {last['cpu_seconds']:,.0f} CPU-seconds.",
            flush=True,
        )


if __name__ == "__main__":
    main()
