"""A network's memory, from the actor to the learner and to a loaded agent."""

import numpy as np
import pytest

from hpcrl.rl.on_policy.learning.objective import Experience
from tests.actor_critic.helpers import Assembly, mean_return, train, update

RECALL = "env.id=tests.tasks:Recall-v0"


@pytest.mark.parametrize(
    "task",
    [
        (RECALL, "env.options={delay: 4}", "actor.rollout=7"),
        ("env.id=tests.tasks:Console-v0", "actor.rollout=4"),
        ("env.id=tests.tasks:PictureAndVector-v0", "env.options={continuous: true}", "actor.rollout=4"),
    ],
    ids=["Discrete", "nested", "picture"],
)
def test_the_learner_remembers_what_the_actor_did(task):
    assembly = Assembly(*task, "model.memory=gru", "actor.games=3")
    training = assembly.new_learner().training

    def log_probs(rollout, memory):
        steps = Experience(rollout.observations, rollout.actions, rollout.valid, rollout.masks, memory)
        return training.evaluate(steps, for_one_step=False)[0]

    for _ in range(11):  # Episodes end in every row in turn.
        rollout, _ = assembly.collect()
        np.testing.assert_allclose(log_probs(rollout, rollout.memory), rollout.log_probs, atol=1e-4)
    assert not np.allclose(log_probs(rollout, rollout.memory + 1), rollout.log_probs, atol=0.01)


def test_minibatches_keep_each_environments_steps_with_their_memory_and_targets():
    """At a rate of 0 every ratio is 1, and the mean over equal minibatches is the whole batch's."""
    words = "env.id=tests.tasks:Console-v0", "model.memory=gru", "actor.games=6", "actor.rollout=8"
    assembly = Assembly(
        *words, "learning.method=ppo", "learning.rate=0", "learning.epochs=1", "learning.clip=1e-3"
    )
    assembly.collect()
    (rollout, _), learner = assembly.collect(), assembly.new_learner()
    (whole,), parts = update(learner, [rollout]), update(learner, [rollout], 3)
    assert rollout.memory.any() and not rollout.valid.all()
    assert [part["clipped_share"] for part in parts] == [0] * 3
    for name in "policy_loss", "entropy", "value_loss":
        assert np.mean([part[name] for part in parts]) == pytest.approx(whole[name], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("word", "learns"), [("model.memory=gru", True), ("env.frames=4", True), ("env.frames=3", False)]
)
def test_a_cue_is_recalled_only_with_a_memory_that_reaches_it(tmp_path, word, learns):
    sizes = "run.steps=8000", "actor.rollout=8", "eval.episodes=2"
    score = mean_return(train(tmp_path, RECALL, "env.options={delay: 3}", word, *sizes), 40)
    assert score == 1 if learns else score < 0.75
