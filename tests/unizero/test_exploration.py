"""Random actions last until a task's rewards have been found."""

import numpy as np
import pytest

from hpcrl.rl.rollouts import TimeStep
from hpcrl.unizero.roles.exploration import RewardedSteps
from tests.unizero.helpers import run_settings, train


def counts(*steps):
    """Each step is a reward, or "end" for a termination that pays -1, or "first"."""
    counter, found = RewardedSteps(1), []
    for step in steps:
        flags = np.array([[step == "end"], [False], [step == "first"]])
        reward = np.array([{"end": -1, "first": 0}.get(step, step)], float)
        found.append(counter.add(TimeStep(np.zeros(1), reward, *flags, [])))
    return found


def test_an_episodes_steps_count_once_its_reward_changes_or_it_terminates():
    assert counts(0, 0, 1, 0, 0) == [0, 0, 3, 1, 1]
    assert counts(-1, -1, "end", "first", -1, -1) == [0, 0, 3, 0, 0, 0]
    assert counts(0, 0, "first", 5, 5, 6) == [0, 0, 0, 0, 0, 3]


def test_epsilon_waits_for_a_rare_reward_and_falls_for_the_dense_task_beside_it(tmp_path):
    """No car reaches the flag in 20 steps."""
    words = "env.ids=[MountainCar-v0,Pendulum-v1] env.options.max_episode_steps=20 collect.games=4"
    words += " collect.epsilon_steps=64 run.steps=1280 learning.batch=4 eval.episodes=1"
    _, metrics = train(run_settings(*words.split(), f"run.dir={tmp_path}"))
    assert metrics["MountainCar-v0/epsilon"] == 1
    assert metrics["Pendulum-v1/epsilon"] == pytest.approx(0.02)
