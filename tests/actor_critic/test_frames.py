"""Rollouts that keep each frame once, against those that keep whole observations."""

import copy

import numpy as np
import pytest

from hpcrl.actor_critic.model import stacked_frames, starting_model
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.observations import StackedObservations
from tests.actor_critic.helpers import CATCH, Assembly, configure, update

GAMES, STEPS = 3, 12
SIDES = "env.id=tests.actor_critic.test_pqn:Sides-v0"
SHORT_PONG = (
    "env.id=ALE/Pong-v5",
    "env.options={max_frames: 60}",
    f"actor.total_games={GAMES}",
    f"actor.rollout={STEPS}",
    "model.width=8",
)


def two_rollouts(*words, frames):
    assembly = Assembly(*SHORT_PONG, *words, frames=frames)
    return assembly, [copy.deepcopy(assembly.collect()[0]) for _ in range(2)]


def test_each_frame_is_kept_once_and_no_observation_changes():
    (assembly, stacked), (_, whole) = (two_rollouts(frames=frames) for frames in (4, 1))
    assert not all(rollout.valid.all() for rollout in whole)
    for found, expected in zip(stacked, whole, strict=True):
        observed = found.observed(slice(None), assembly.model.spaces)
        np.testing.assert_array_equal(observed, expected.observations, strict=True)
        assert len(found.frames) <= GAMES * (4 + STEPS) + 3 * (~found.valid).sum()


def test_observations_that_do_not_follow_each_other_are_kept_whole():
    given = np.random.default_rng(0).integers(2, size=(200, 5, 3, 1)).astype(np.float32)
    kept = StackedObservations(len(given), given[0], 3)
    for row, observations in enumerate(given):
        kept.put(row, observations)
    numbers, frames = kept.arrays()
    np.testing.assert_array_equal(frames[numbers], given)


@pytest.mark.parametrize("words", ["learning.method=pqn", "learning.method=ppo model.memory=gru", ""])
def test_an_update_is_the_same_from_frames_from_whole_observations_and_from_both(words):
    (assembly, stacked), (_, whole) = (two_rollouts(*words.split(), frames=frames) for frames in (4, 1))
    learnt = []
    for batch in whole, stacked, [whole[0], stacked[1]]:  # A resumed run may have both kinds.
        learner = assembly.new_learner()
        update(learner, batch, minibatches=2)
        learnt.append(learner.training.arrays())
    assert (learnt[0]["heads.weight"] != assembly.model.weights["heads.weight"]).any()
    np.testing.assert_equal(learnt[1], learnt[0])
    np.testing.assert_equal(learnt[2], learnt[0])


@pytest.mark.parametrize(
    ("words", "frames"),
    [
        ("env.id=ALE/Pong-v5", 4),
        ("env.id=ALE/Pong-v5 model.name=dense", 1),
        ("env.id=Strategy-v0", 1),
        (f"env.id={CATCH} env.frames=3", 1),
        (f"{SIDES} env.options.shape=[36,40,3] env.options.dtype=uint8 env.frames=4", 1),
        (f"{SIDES} env.options.shape=[3,36,40] env.options.dtype=uint8 env.frames=4", 4),
    ],
)
def test_only_stacked_pictures_are_taken_apart(words, frames):
    config = configure(*words.split())
    model = starting_model(config, None)
    assert stacked_frames(config.env, model.spaces, Architecture.of(model)) == frames
