"""Whole runs on tasks that have a known best score, for each kind of action and observation."""

import contextlib

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import FlattenObservation

from hpcrl.envs.batch import VectorEnvs
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.on_policy.rollouts import RolloutCollector
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from tests.actor_critic.helpers import mean_return, new_model, train
from tests.tasks import Console, Workshop

SHORT = (
    "actor.rollout=11",
    "learning.discount=0.5",
    "learning.rate=0.003",
    "learning.entropy_weight=0",
    "eval.episodes=2",
)


@pytest.mark.parametrize(("task", "steps", "least"), [("Workshop", 4000, 30), ("Console", 8000, 39)])
def test_masked_choices_switches_and_numbers_are_learnt(tmp_path, task, steps, least):
    """Both tasks raise at a forbidden action."""
    agent = train(tmp_path, f"env.id=tests.tasks:{task}-v0", f"run.steps={steps}", *SHORT)
    assert mean_return(agent, 10) >= least


@pytest.mark.parametrize("task", [Workshop, Console])
def test_a_vector_form_gets_actions_that_keep_to_its_nested_masks(task):
    with contextlib.closing(VectorEnvs("", FlattenObservation(SyncVectorEnv([task] * 3)))) as envs:
        policy, rng = Policy.of(new_model(envs.spaces)), np.random.default_rng(0)
        rollout, _ = finish(RolloutCollector(envs, policy, 20, rng).collect(0, 0))
    assert not rollout.masks.all(2).any() and rollout.rewards.any()


@pytest.mark.slow
def test_a_picture_and_a_vector_are_used_together(tmp_path):
    agent = train(tmp_path, "env.id=tests.tasks:PictureAndVector-v0", "run.steps=6000", *SHORT)
    both, *alone = (mean_return(agent, 20, hide=hide) for hide in (None, "picture", "vector"))
    assert both > 9.5 and max(alone) < 6.5


def test_exploring_by_epsilon_is_refused_for_continuous_actions(tmp_path):
    with pytest.raises(UsageError, match="need discrete actions"):
        train(tmp_path, "env.id=Pendulum-v1", "actor.epsilon=0.1", "run.updates=1")
