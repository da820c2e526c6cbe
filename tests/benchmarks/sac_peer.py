"""SAC's CPU time to a mean of -250 on Pendulum-v1, beside rl-tools' (Eschmann et al., arXiv:2306.03530):

    apt-get install libopenblas-dev
    python -m venv PEERS && PEERS/bin/pip install rltools==2.2.1 gymnasium
    python -m tests.benchmarks.sac_peer PEERS/bin/python

Each side has its defaults and one core, and they take turns. The clock runs from the first step until the
last 10 training episodes have that mean. Neither side evaluates before then: rl-tools' evaluations, which
would add two steps to each one of training, are turned off. A first run with an empty cache shows what
compiling costs.
"""

import sys
import tempfile

import gymnasium

from tests.benchmarks.stopwatch import Stopwatch, main, medians, timed_run

TASK, TARGET = "Pendulum-v1", -250
STEPS = 10_000  # The budget of rl-tools.


def train_ours(stopwatch, seed):
    import hpcrl

    # The defaults go by the registered time limit, so it is applied outside the stopwatch as well.
    limit = gymnasium.spec(TASK).max_episode_steps
    gymnasium.register("Timed-v0", lambda **_: stopwatch.make_env(TASK), max_episode_steps=limit)
    with tempfile.TemporaryDirectory() as directory:
        settings = {"env.id": "Timed-v0", "run.dir": directory, "run.seed": seed}
        hpcrl.train(
            "robot", settings, callback=lambda row: not stopwatch.has_stopped and row["steps"] < STEPS
        )


def train_peer(stopwatch, seed):
    """As in the package's README."""
    import rltools

    def make_env():
        env = gymnasium.wrappers.RescaleAction(stopwatch.make_env(TASK), -1, 1)
        env.reset(seed=seed)
        return env

    state = rltools.SAC(make_env, enable_evaluation=False, force_blas=True).State(seed)
    while not (stopwatch.has_stopped or state.step()):
        pass


SIDES = {"hpcrl": train_ours, "rl-tools": train_peer}


def race(pythons, seeds, cache):
    def run(side, seed):
        arguments = "-m", __spec__.name, pythons[side], "--side", side, "--seeds", seed
        return timed_run(pythons[side], *arguments, TMPDIR=cache, NUMBA_CACHE_DIR=cache)

    cold = {side: run(side, seeds[0])["start_up"] for side in SIDES}
    reports = {side: [] for side in SIDES}
    for seed in seeds:
        for side in SIDES:
            reports[side].append(report := run(side, seed))
            print(
                f"{side}, seed {seed}: {report['seconds']:.2f} CPU-s, {report['steps']:,} steps", flush=True
            )
    middle = {side: medians(reports[side]) for side in SIDES}
    for side, median in middle.items():
        print(
            f"{side}: a median of {median['seconds']:.2f} CPU-s and {median['steps']:,} steps. Start-up "
            f"takes {median['start_up']:.1f} CPU-s, and compiling once {cold[side] - median['start_up']:.0f}."
        )
    print(f"The ratio is {middle['hpcrl']['seconds'] / middle['rl-tools']['seconds']:.2f} (target 1).")


def race_with_new_caches(peer_python, seeds):
    with tempfile.TemporaryDirectory() as cache:
        race({"hpcrl": sys.executable, "rl-tools": peer_python}, seeds, cache)


if __name__ == "__main__":
    main(__doc__, SIDES, Stopwatch(TARGET, STEPS), race_with_new_caches)
