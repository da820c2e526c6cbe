"""Train on one task, and score the result beside a random policy and the best constant action.

python -m tests.benchmarks.ncnes_task configs/ncnes/swimmer.yaml --seeds 0 1 2
python -m tests.benchmarks.ncnes_task configs/ncnes/qbert.yaml --minutes 12
"""

import argparse
import contextlib
import itertools
import os
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As in the commands, and before numpy starts its threads.

import gymnasium
import numpy as np

import hpcrl
from hpcrl.ncnes.episodes import episode_seed
from hpcrl.runtime.report.progress import plain_table
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

SCREENING_EPISODES = 2  # For each constant action. The best of them then plays as many as the others.


def episode_scores(env, act, seeds):
    scores = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        score, over = 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            score, over = score + reward, terminated or truncated
        scores.append(score)
    return scores


def constant_actions(space):
    """Every choice, or every mix of a box's lowest, middle and highest values."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return list(range(space.start, space.start + space.n))
    levels = np.linspace(space.low, space.high, 3).T
    return [np.array(action, space.dtype) for action in itertools.product(*levels)]


def baselines(env, seeds):
    def constant(action, seeds):
        return episode_scores(env, lambda _: action, seeds)

    env.action_space.seed(0)
    yield "random", episode_scores(env, lambda _: env.action_space.sample(), seeds)
    best = max(constant_actions(env.action_space), key=lambda a: sum(constant(a, range(SCREENING_EPISODES))))
    yield f"best constant action, {best}", constant(best, seeds)


def train(options, seed, directory):
    """Return rows for the best model, and for the mean of the process that led at the end."""
    settings = [f"run.dir={directory}", f"run.seed={seed}", "run.progress=off", *options.set]
    settings += [f"run.minutes={options.minutes}"] if options.minutes else []
    launch.run("hpcrl.ncnes", options.config, *settings, ranks=options.ranks, timeout=None)
    last = launch.metrics(directory)[-1]
    print(
        f"seed {seed}: {last['steps']:,} steps, {last['updates']} generations, {last['seconds']:.0f} s, "
        f"in {directory}\n{Path(directory, 'curve.csv').read_text()}",
        flush=True,
    )
    models = {"best model": directory, "final mean": launch.checkpoints(directory)[-1]}
    for name, model in models.items():
        same_starts = "run.seed=0", f"eval.episodes={options.episodes}"
        result = launch.run("hpcrl.ncnes", "eval", model, *same_starts, ranks=options.ranks, timeout=None)
        summary = launch.last_json(result)
        yield [f"seed {seed}, {name}", *(summary[key] for key in ("mean", "standard_error", "min", "max"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--minutes", type=float, help="a budget beside the file's own")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--episodes", type=int, default=30, help="that score each policy")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="ncnes-"))
    with machine_to_ourselves() if options.minutes else contextlib.nullcontext():  # Only minutes are timed.
        rows = [row for seed in options.seeds for row in train(options, seed, root / f"seed{seed}")]
    env = hpcrl.load(root / f"seed{options.seeds[0]}").make_env()
    for name, scores in baselines(
        env, [episode_seed(0, "eval", number) for number in range(options.episodes)]
    ):
        error = np.std(scores, ddof=1) / np.sqrt(len(scores))
        rows.append([name, *map(float, (np.mean(scores), error, min(scores), max(scores)))])
    print(plain_table([[f"{options.episodes} episodes", "mean", "standard error", "min", "max"], *rows]))


if __name__ == "__main__":
    main()
