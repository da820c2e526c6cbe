"""Goal tasks behind their authors' wrappers."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict

from hpcrl.robot.tasks.construction import make_env, spaces_of
from hpcrl.robot.tasks.goals import goals_of, require_unchanged_goals
from hpcrl.runtime.errors import UsageError
from tests.robot.tasks import Point, configured


class OneEndingAtATime(Point):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.05)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

    def compute_reward(self, achieved, desired, info):
        return 2 * self.env.compute_reward(achieved, desired, info)


def in_centimetres(env):
    space = Dict({name: Box(-100, 100, (2,)) for name in env.observation_space})
    return wrappers.TransformObservation(env, lambda seen: {k: 100 * v for k, v in seen.items()}, space)


gymnasium.register("Wrapped-v0", lambda make: make())


def goals(make):
    config = configured("env.id=Wrapped-v0")
    env = make_env(config, None, make=make)
    if found := goals_of(env, config, spaces_of(env, config)):
        require_unchanged_goals(env, "Wrapped-v0")
    return found


ACHIEVED, DESIRED = np.float32([[0, 0], [0, 1]]), np.zeros((2, 2), np.float32)


def test_an_ending_for_one_goal_is_asked_for_each():
    assert list(goals(OneEndingAtATime).terminated(ACHIEVED, DESIRED)) == [True, False]


def test_a_wrappers_own_reward_is_used():
    assert goals(lambda: Doubled(Point())).reward(ACHIEVED, DESIRED).tolist() == [0, -2]


def test_a_flattened_task_has_no_goals():
    assert goals(lambda: wrappers.FlattenObservation(Point())) is None


@pytest.mark.parametrize("wrap", [in_centimetres, lambda env: wrappers.TransformReward(env, abs)])
def test_hindsight_is_refused_behind_a_wrapper_that_changes_the_units(wrap):
    with pytest.raises(UsageError, match=r"the wrapper Transform.* changes"):
        goals(lambda: wrap(Point()))
