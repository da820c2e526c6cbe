"""A run that goes on in a changed task is not left with a normalisation that hides the change."""

import numpy as np
import pytest

from hpcrl.rl.learning.moments import RunningMeanStd
from hpcrl.runtime.store.models import read_model
from tests.test_any_task import train

BRIEF = {
    "actor_critic": {"actor.rollout": 32, "learning.epochs": 1, "learning.minibatches": 1},
    "ncnes": {},
    "unizero": {"collect.games": 32, "learning.updates_per_step": 0.002, "search.simulations": 1},
    "robot": {"sac.updates_per_step": 0.05, "env.options.continuous": True},
}


def stage(app, directory, steps, options, settings=None):
    """Return the last weights' shift and scale of the two inputs, and their scale of rewards."""
    given = {"run.steps": steps, "env.options": options} | BRIEF[app] | (settings or {})
    model = read_model(max(train(app, directory, "Stage", given).glob("checkpoints/*.h5"))).model
    if app == "ncnes":
        return *RunningMeanStd(model["normalisation"]["moments"]).shift_and_scale(), None

    def find(*endings):
        arrays = model.get("normalisation") or model["weights"]
        return next(array for name, array in arrays.items() if name.endswith(endings))

    return find(".shift"), find(".scale"), find("reward_scale").item()


@pytest.mark.parametrize("app", ["actor_critic", "robot", "unizero"])
@pytest.mark.parametrize("spread", [0, 0.01], ids=["constant", "clipped"])
def test_a_pretrained_model_keeps_only_the_normalisation_that_suits(app, spread, tmp_path):
    first_shift, first_scale, first_rewards = stage(app, tmp_path / "first", 500, {"spread": spread})
    source = {"run.init_from": str(max(tmp_path.glob("first/checkpoints/*.h5")))}
    for steps in (1500, 2000):  # The second is a resume.
        options = {"offset": 50, "spread": 2, "wage": 1000}
        shift, scale, rewards = stage(app, tmp_path / "second", steps, options, source)
        assert (shift[0], scale[0]) == (first_shift[0], first_scale[0])
        np.testing.assert_allclose(
            [shift[1], scale[1], rewards], [50, 1 / 2, first_rewards / 1000], rtol=0.15
        )


@pytest.mark.parametrize("app", BRIEF)
def test_a_resume_sees_an_input_that_has_begun_to_vary(app, tmp_path):
    assert stage(app, tmp_path, 500, {})[1][1] == 0
    assert 0.5 < stage(app, tmp_path, 2000, {"spread": 2})[1][1] < 0.8


@pytest.mark.parametrize(
    ("app", "settings"),
    [
        ("ncnes", {}),
        ("robot", {"observation.standardise": False}),
        ("unizero", {"learning.normalise_observations": False}),
    ],
)
def test_no_other_start_from_a_model_stays_blind(app, settings, tmp_path):
    stage(app, tmp_path / "first", 500, {})
    source = {"run.init_from": str(tmp_path / "first")}
    assert 0.4 < stage(app, tmp_path / "second", 1000, {"spread": 2}, source | settings)[1][1] <= 1


@pytest.mark.xdist_group("unizero")
@pytest.mark.slow
def test_keypoints_take_the_new_stages_background(tmp_path):
    def background(name, steps, grey, settings):
        settings = settings | {
            "run.steps": steps,
            "env.options.offset": grey,
            "model.image_encoder": "keypoints",
        }
        weights = read_model(
            max(train("unizero", tmp_path / name, "Wall", settings).glob("check*/*.h5"))
        ).model
        return {array.mean() for key, array in weights["weights"].items() if key.endswith("background")}

    assert background("first", 10, 20, {}) == {20}
    assert background("second", 10, 90, {"run.init_from": str(tmp_path / "first")}) == {90}
    assert background("first", 200, 60, {}) == {60}
