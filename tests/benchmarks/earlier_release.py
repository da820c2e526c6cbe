"""Do an earlier release's runs, configs and examples still work? Give a checkout of it:

python -m tests.benchmarks.earlier_release CHECKOUT

That code trains small runs, plays them and evaluates them. This code must then take the same actions, print
every key that `eval` printed, and resume the runs on the same number of ranks and on another.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hpcrl.runtime import catalogue
from hpcrl.runtime.runner import resolve
from tests import launch
from tests.benchmarks.harness import machine_to_ourselves

OWN_PARTS = (
    "env.id=examples.actor_critic.catch:Catch-v0 model.name=examples.actor_critic.two_towers:TwoTowers "
    "learning.method=examples.actor_critic.clipped:one_step_clipped"
)
# The application, its ranks, and settings over its tiny.yaml.
RUNS = [
    ("gomoku", 1, ""),
    ("gomoku", 2, "network.lines=false network.shapes=false"),
    ("unizero", 1, ""),
    ("unizero", 2, "search.method=gumbel"),
    ("ncnes", 2, ""),
    ("ncnes", 1, "env.id=ALE/Pong-v5 run.steps=300 env.max_steps=20 evolution.samples=2"),
    ("actor_critic", 1, "env.id=Strategy-v0"),
    ("actor_critic", 2, ""),
    ("actor_critic", 1, "env.id=ALE/Pong-v5 run.steps=400"),
    ("actor_critic", 1, OWN_PARTS),
    ("robot", 1, ""),
    ("robot", 2, "env.id=PandaReach-v3"),
    ("robot", 1, "algorithm.name=ppo ppo.rollout=32"),
]
PLAY = """
import json, sys
import numpy, hpcrl, examples.actor_critic.two_towers
actions = []
for task in json.loads(sys.argv[2]):
    agent = hpcrl.load(sys.argv[1], task)
    env = agent.make_env()
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for action in json.loads(sys.argv[3]):
            observation = env.step(action)[0]
        for _ in range(20):
            action = agent.act(observation)
            actions += numpy.ravel(action).tolist()
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                break
print(json.dumps(actions))
"""


def actions(app, run, env):
    tasks = ["CartPole-v1", "Pendulum-v1"] if app == "unizero" else [None]
    # On a symmetric board several moves are exactly as good, and rounding chooses among them.
    opening = [8] if app == "gomoku" else []
    command = [sys.executable, "-c", PLAY, run, json.dumps(tasks), json.dumps(opening)]
    result = subprocess.run(command, env=launch.environment(**env), cwd=run, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return np.array(launch.last_json(result))


def check_run(app, ranks, words, checkout, scratch):
    run, module = scratch / "run", f"hpcrl.{app}"
    # Both use the checkout's examples, which the working directory provides.
    (scratch / "examples").symlink_to(checkout / "examples")
    old, new = ({"PYTHONPATH": f"{scratch}:{code}"} for code in (checkout, launch.ROOT))
    train = module, checkout / f"tests/{app}/tiny.yaml", f"run.dir={run}", *words
    launch.run(*train, ranks=ranks, env=old, cwd=scratch)
    before, after = actions(app, run, old), actions(app, run, new)
    np.testing.assert_allclose(after, before, atol=1e-5)

    own_model = [word for word in words if word.startswith("model.name")]
    before_eval, after_eval = (
        launch.last_json(launch.run(module, "eval", run, *own_model, env=env, cwd=scratch))
        for env in (old, new)
    )
    assert before_eval.keys() <= after_eval.keys(), before_eval.keys() - after_eval.keys()

    steps = launch.metrics(run)[-1]["steps"]
    for count in (ranks, 3 - ranks):
        copy = shutil.copytree(run, scratch / f"on-{count}")
        more = f"run.dir={copy}", f"run.steps={2 * steps}"
        result = launch.run(*train, *more, ranks=count, env=new, cwd=scratch)
        assert "warning" not in result.stderr, result.stderr
        attempt = json.loads((copy / "attempts.jsonl").read_text().splitlines()[-1])
        assert attempt["resumed_from"]["steps"] == steps < launch.metrics(copy)[-1]["steps"]
    scores = f"eval gave {before_eval['score']:.6g}, and gives {after_eval['score']:.6g}"
    print(f"{app} on {ranks} {' '.join(words)}: {len(before)} equal actions; {scores}", flush=True)


def main(checkout):
    checkout = Path(checkout).absolute()
    configs = sorted(checkout.glob("configs/**/*.yaml"))
    for path in configs:
        model = catalogue.find(".".join(path.relative_to(checkout).parts[1:-1])).config
        resolve.build(model, resolve.read_settings(model, path))
    print(f"{len(configs)} configs are valid", flush=True)
    for app, ranks, words in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            check_run(app, ranks, words.split(), checkout, Path(scratch))


if __name__ == "__main__":
    with machine_to_ourselves():
        main(*sys.argv[1:])
