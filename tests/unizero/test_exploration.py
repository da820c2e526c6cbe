"""Random actions last until a task's rewards have been found."""

import numpy as np
import pytest

from hpcrl.rl.rollouts import TimeStep
from hpcrl.unizero.roles.exploration import RewardedSteps
from tests.unizero.helpers import run_settings, train


def counts(*episodes):
    """Return the count after each step of these episodes' rewards."""
    counter, found, no, yes = RewardedSteps(1), [], np.array([False]), np.array([True])
    for rewards in episodes:
        for number, reward in enumerate(rewards, 1):
            ends = yes if number == len(rewards) else no
            found.append(counter.add(TimeStep(np.zeros(1), np.array([float(reward)]), ends, no, no, [])))
        assert not counter.add(TimeStep(np.zeros(1), np.zeros(1), no, no, yes, []))
    return found


def test_an_episodes_steps_count_once_its_reward_changes_or_its_return_is_another():
    assert counts([0, 0, 1, 0, 0]) == [0, 0, 3, 1, 1]
    assert counts([1, 1], [1, 1, 1], [1, 1, 1]) == [0, 0, 0, 0, 3, 0, 0, 0]
    assert counts([0], [1], [1], [0]) == [0, 1, 0, 1]
    assert not any(counts([0, 0], [0, 0, 0], [0]) + counts([-1, -1], [-1, -1]))


def test_epsilon_waits_for_a_rare_reward_and_falls_for_the_dense_task_beside_it(tmp_path):
    """No car reaches the flag in 20 steps."""
    words = "env.ids=[MountainCar-v0,Pendulum-v1] env.options.max_episode_steps=20 collect.games=4"
    words += " collect.epsilon_steps=64 run.steps=1280 learning.batch=4 eval.episodes=1"
    _, metrics = train(run_settings(*words.split(), f"run.dir={tmp_path}"))
    assert metrics["MountainCar-v0/epsilon"] == 1
    assert metrics["Pendulum-v1/epsilon"] == pytest.approx(0.02)
