"""The encoder for screens: its backgrounds, its random shifts, and that it learns."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hpcrl
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.learner import Learner
from hpcrl.unizero.learning.losses import losses
from hpcrl.unizero.learning.replay import Replay
from hpcrl.unizero.networks.screens import moved
from tests import launch
from tests.unizero.helpers import CPU, WATCHING, random_model, segments, settings, shaken
from tests.unizero.tasks import SPOT, Spot

SCREEN = "model.image_encoder=screen"


@pytest.mark.parametrize("offset", [(0, 0), (2, -1), (-2, 2)])
def test_both_ways_to_move_a_screen_equal_scipys_and_leave_the_background_still(offset):
    encoder = random_model(settings(SCREEN), [WATCHING]).views[0].encoder.eval()
    rng = np.random.default_rng(0)
    background, things = rng.integers(100, size=(3, 40, 36)), rng.integers(150, size=(2, 3, 40, 36))
    elsewhere = scipy.ndimage.shift(things, (0, 0, *offset), order=0)
    assert_array_equal(moved(torch.tensor(things), torch.tensor(offset)), elsewhere)
    encoder.background.copy_(torch.tensor(background))
    shifted = encoder(torch.tensor(background + things).byte(), torch.tensor(offset))
    assert_allclose(shifted, encoder(torch.tensor(background + elsewhere).byte()), atol=1e-5)


def test_the_compiled_update_moves_screens_as_torchs_does():
    config, rng = settings(SCREEN), np.random.default_rng(0)
    learner, replay = Learner(config, [WATCHING], CPU), Replay(WATCHING, config.replay, 8)
    views = [shaken(model).eval().views[0] for model in (learner.model, learner.target)]
    replay.add_segments(segments(WATCHING, 4, 6, rng), 0)
    still = cut_batch(replay, *replay.draw(9, rng), window=3, return_steps=2, discount=0.9)
    batch = still._replace(offset=np.array([2, -1]))
    errors = learner.add_gradient(0, batch, 1.0)
    assert_allclose(errors, losses(*views, batch).errors, rtol=1e-3, atol=1e-3)
    assert not np.allclose(errors, losses(*views, still).errors, rtol=1e-2)


def mean_return(run):
    agent = hpcrl.load(run)
    env, total = agent.make_env(), 0.0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for _ in range(5):
            observation, reward, *_ = env.step(agent.act(observation))
            total += reward
    return total / 20


@pytest.mark.parametrize(
    ("bright", "rate", "learns"), [(255, 0.002, True), (1, 0.002, True), (255, 0, False)]
)
def test_the_defaults_find_a_spot_on_rough_scenery(tmp_path, bright, rate, learns):
    given = {"env.id": SPOT, "env.options": {"bright": bright}, "learning.rate": rate, "run.steps": 1500}
    given |= {
        "learning.batch": 8,
        "learning.updates_per_step": 0.4,
        "learning.return_steps": 1,
        "collect.epsilon_steps": 1000,
    }
    hpcrl.train("unizero", given | {"run.dir": str(tmp_path), "run.threads": 1, "search.simulations": 4})
    assert (mean_return(tmp_path) > 4.5) == learns


def test_a_model_keeps_its_tasks_mean_screen_and_hands_it_on(tmp_path):
    given = {"env.id": SPOT, "run.steps": 200, "run.threads": 1, "learning.batch": 2}
    hpcrl.train("unizero", given | {"run.dir": str(tmp_path / "first")})
    later = {"run.dir": str(tmp_path / "later"), "run.init_from": str(tmp_path / "first"), "learning.rate": 0}
    hpcrl.train("unizero", given | later)
    for run in "first", "later":
        background = hpcrl.load(tmp_path / run).policy._model.encoder.background
        assert_array_equal(background[:, :8], Spot().scenery.transpose(2, 0, 1)[:, :8])  # No spot is there.


@pytest.mark.parametrize(("name", "has_keypoints"), [("ALE/Pong-v5", True), ("CarRacing-v3", False)])
def test_only_a_still_background_gets_keypoints(name, has_keypoints):
    assert (
        f"screen_keypoints: {str(has_keypoints).lower()}"
        in launch.call("hpcrl.unizero", "config", f"env.id={name}").stdout
    )
