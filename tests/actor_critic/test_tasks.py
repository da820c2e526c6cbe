"""Whole runs on tasks that have a known best score, for each kind of action and observation."""

import pytest

from hpcrl.runtime.errors import UsageError
from tests.actor_critic.helpers import mean_return, train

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


@pytest.mark.slow
@pytest.mark.parametrize("hide", ["null", "picture", "vector"])
def test_a_picture_and_a_vector_are_used_together(tmp_path, hide):
    task = "env.id=tests.tasks:PictureAndVector-v0", f"env.options={{hide: {hide}}}"
    score = mean_return(train(tmp_path, *task, "run.steps=6000", *SHORT), 20)
    assert score > 9.5 if hide == "null" else score < 6.5


def test_exploring_by_epsilon_is_refused_for_continuous_actions(tmp_path):
    with pytest.raises(UsageError, match="for discrete actions"):
        train(tmp_path, "env.id=Pendulum-v1", "actor.epsilon=0.1", "run.updates=1")
