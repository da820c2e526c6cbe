"""Run the papers' experiments: python -m tests.benchmarks.papers DIRECTORY [NAME ...].

Each trains its config on 2 ranks, and scores best.h5 on fresh episodes beside a random policy. It leaves its
runs in DIRECTORY/runs and its curve in DIRECTORY/NAME.png. The same line again resumes.
"""

import contextlib
import statistics
import sys
from pathlib import Path

import scipy.stats

import hpcrl
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

LONG = 4 * 3600


def command(*words):
    return launch.run(*words, ranks=2, timeout=LONG, cwd=Path.cwd())


def train(app, config, name, *words):
    """Return the run's directory."""
    run = Path("runs", name)
    command(f"hpcrl.{app}", launch.ROOT / "configs" / config, f"run.dir={run}", *words)
    last = {key: value for row in launch.metrics(run) for key, value in row.items()}
    print(f"{name}: {last['steps']:,} steps, {last['updates']:,} updates, {last['seconds'] / 60:.1f} minutes")
    return run


def score(app, run, episodes, *words):
    result = launch.last_json(command(f"hpcrl.{app}", "eval", run, f"eval.episodes={episodes}", *words))
    for task, found in result.get("tasks", {result.get("env"): result}).items():
        line = f"{found['mean_return']:.4g} ({found['low']:.4g} to {found['high']:.4g})"
        success = f", success {found['success_rate']:.1%}" if "success_rate" in found else ""
        print(f"  {' '.join([task, *words])}, {episodes} episodes: {line}{success}", flush=True)


def random_play(run, episodes, task=None):
    agent = hpcrl.load(run, task=task) if task else hpcrl.load(run)
    returns, successes = [0.0] * episodes, 0
    with contextlib.closing(agent.make_env()) as env:
        env.action_space.seed(0)
        for seed in range(episodes):
            env.reset(seed=seed)
            terminated = truncated = False
            while not (terminated or truncated):
                _, reward, terminated, truncated, info = env.step(env.action_space.sample())
                returns[seed] += float(reward)
            successes += bool(info.get("is_success"))
    success = f", success {successes / episodes:.1%}" if "is_success" in info else ""
    print(
        f"  random {task or 'play'}, {episodes} episodes: {statistics.fmean(returns):.4g}{success}",
        flush=True,
    )


def plot(name, metrics, *runs):
    chosen = [f"--metric={metric}" for metric in metrics.split()]
    launch.run("hpcrl", "plot", *runs, *chosen, "--out", f"{name}.png", cwd=Path.cwd())


def unizero(name, episodes, random_episodes, metrics="eval/return/*", picture=None):
    run = train("unizero", f"unizero/{name}.yaml", name)
    score("unizero", run, episodes)
    score("unizero", run, episodes, "eval.simulations=0")
    for task in _tasks(run):
        random_play(run, random_episodes, task)
    plot(picture or name, metrics, run)


def other_tasks(config, episodes, *ids):
    """Try UniZero's defaults on other tasks than the config's."""
    words = f"env.ids=[{','.join(ids)}]", "env.options={}"
    run = train("unizero", f"unizero/{config}.yaml", f"other-{config}", *words)
    score("unizero", run, episodes)
    for task in ids:
        random_play(run, episodes, task)


def transfer(config, game, steps):
    """Learn another game from scratch, and from the model of `config`, which must have been run."""
    words = f"env.ids=[{game}]", f"run.steps={steps}"
    runs = [
        train("unizero", f"unizero/{config}.yaml", f"beside-{config}", *words),
        train("unizero", f"unizero/{config}.yaml", f"from-{config}", *words, f"run.init_from=runs/{config}"),
    ]
    for run in runs:
        score("unizero", run, 30)
    random_play(runs[0], 30, game)
    plot(f"from-{config}", "*/episode_return", *runs)


def push_keypoints():
    run = train("robot", "robot/push_keypoints.yaml", "push-keypoints")
    score("robot", run, 200)
    random_play(run, 100)
    plot("push-keypoints", "episode_success eval/success_rate", run)


def push_feature_points():
    config = "robot/push_feature_points.yaml"
    command("hpcrl.robot", "collect", "runs/push-images-64", launch.ROOT / "configs" / config)
    autoencoder = train("robot.autoencoder", "robot/autoencoder/push.yaml", "push-autoencoder-64")
    print(command("hpcrl.robot.autoencoder", "eval", autoencoder).stdout)
    run = train("robot", config, "push-feature-points")
    score("robot", run, 200)
    blind = "observation.feature_points=false", "observation.autoencoder=null"
    # Without a goal in sight there is no hindsight, and these would have other defaults.
    same = "sac.discount=0.95", "sac.alpha=0.2", "sac.tau=0.005", "sac.policy_every=1"
    control = train("robot", config, "push-without", *blind, *same)
    score("robot", control, 200)
    plot("push-feature-points", "episode_success eval/success_rate", run, control)


def trap():
    """Both sides of a seed have the same noise, so the interval is paired."""
    name, weight = "trap", 0.1
    config, seeds = launch.ROOT / "configs/ncnes/trap.yaml", ",".join(map(str, range(10)))
    varied = "--vary", f"run.seed={seeds}", "--vary", f"evolution.diversity=0,{weight}"
    command("hpcrl", "sweep", "ncnes", config, f"run.dir=runs/{name}", *varied)
    report = launch.last_json(launch.run("hpcrl", "report", f"runs/{name}", "--json", cwd=Path.cwd()))
    groups = {group["settings"]["evolution.diversity"]: group for group in report["groups"]}
    for diversity, group in groups.items():
        print(
            f"{name}, {diversity}: {group['mean']:.3f} from", *(f"{score:.2f}" for score in group["scores"])
        )
    low, high = scipy.stats.ttest_rel(groups[weight]["scores"], groups[0]["scores"]).confidence_interval()
    print(f"  advantage: {(low + high) / 2:.3f} ({low:.3f} to {high:.3f})")
    random_play(groups[0]["directories"][0], 100)
    plot(name, "best_score", f"runs/{name}")


def _tasks(run):
    keys = dict.fromkeys(key for row in launch.metrics(run) for key in row)
    return [key.removeprefix("eval/return/") for key in keys if key.startswith("eval/return/")]


EXPERIMENTS = {
    "control": lambda: unizero("control", 30, 30),
    "minatar": lambda: unizero("minatar", 50, 50),
    "transfer": lambda: transfer("minatar", "MinAtar/Asterix-v1", 400_000),
    "four-games": lambda: unizero("four_games", 30, 30, "*/episode_return"),
    "fifth-game": lambda: transfer("four_games", "ALE/Qbert-v5", 40_000),
    "unizero-pong": lambda: unizero("pong", 20, 10, "eval/return/* */episode_return", "unizero-pong"),
    "push-keypoints": push_keypoints,
    "push-feature-points": push_feature_points,
    "trap": trap,
    "other-minatar": lambda: other_tasks("minatar", 50, "MinAtar/Seaquest-v1"),
}


def main(directory, *names):
    Path(directory).mkdir(parents=True, exist_ok=True)
    with machine_to_ourselves(), contextlib.chdir(directory):
        for name in names or EXPERIMENTS:
            EXPERIMENTS[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
