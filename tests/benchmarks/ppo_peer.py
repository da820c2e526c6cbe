"""PPO's CPU time to a mean of 475 on CartPole-v1, beside that of SBX (Stable-Baselines3 in JAX):

    python -m venv PEERS && PEERS/bin/pip install sbx-rl==0.28.0
    python -m tests.benchmarks.ppo_peer PEERS/bin/python

Each side has one core and gymnasium's single environments, and they take turns. The clock runs from the first
step until the last 10 training episodes have that mean. The peer runs with its defaults and with the RL Zoo's
settings for this task, and compiles before its clock starts. Ours has its defaults, and does not evaluate.
"""

import functools
import sys
import tempfile

import gymnasium

from tests.benchmarks.stopwatch import Stopwatch, main, medians, timed_run

TASK, TARGET = "CartPole-v1", 475
STEPS = 100_000  # The Zoo's budget.
ZOO = {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
}


def train_ours(stopwatch, seed):
    import hpcrl

    gymnasium.register("Timed-v0", lambda **_: stopwatch.make_env(TASK))
    with tempfile.TemporaryDirectory() as directory:
        run = {"dir": directory, "steps": STEPS, "seed": seed}
        no_evaluation = {"every_seconds": 1e6, "last_seconds": 0}
        hpcrl.train("actor_critic", {"env.id": "Timed-v0", "run": run, "eval": no_evaluation})


def train_peer(envs, settings, stopwatch, seed):
    from sbx import PPO
    from stable_baselines3.common.env_util import make_vec_env

    model = PPO("MlpPolicy", make_vec_env(TASK, envs), seed=seed, **settings)
    untrained = model.policy.actor_state, model.policy.vf_state
    model.learn(3 * envs * model.n_steps)  # JAX compiles at the first calls.
    model.policy.actor_state, model.policy.vf_state = untrained
    model.set_env(make_vec_env(lambda: stopwatch.make_env(TASK), envs, seed=seed))
    model.learn(STEPS, callback=lambda *_: not stopwatch.has_stopped)


SIDES = {
    "hpcrl": train_ours,
    "sbx": functools.partial(train_peer, 1, {}),
    "sbx-zoo": functools.partial(train_peer, 8, ZOO),
}


def race(peer_python, seeds):
    reports = {side: [] for side in SIDES}
    for seed in seeds:
        for side in SIDES:
            python = sys.executable if side == "hpcrl" else peer_python
            report = timed_run(python, "-m", __spec__.name, python, "--side", side, "--seeds", seed)
            reports[side].append(report)
            print(
                f"{side}, seed {seed}: {report['seconds']:.2f} CPU-s, {report['steps']:,} steps", flush=True
            )
    middle = {side: medians(reports[side]) for side in SIDES}
    for side, median in middle.items():
        print(
            f"{side}: a median of {median['seconds']:.2f} CPU-s and {median['steps']:,} steps, after "
            f"{median['start_up']:.1f} CPU-s of start-up."
        )
    ours = middle.pop("hpcrl")["seconds"]
    print(f"The ratio to the quicker peer is {ours / min(one['seconds'] for one in middle.values()):.2f}.")


if __name__ == "__main__":
    main(__doc__, SIDES, Stopwatch(TARGET, STEPS), race)
