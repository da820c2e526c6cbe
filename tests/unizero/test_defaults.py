"""What a new run gets from its tasks."""

import pytest

import hpcrl
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.runtime.runner.resolve import given_values, new_config
from hpcrl.unizero.app import APP
from hpcrl.unizero.defaults import PRESETS
from hpcrl.unizero.networks.model import new_model
from hpcrl.unizero.tasks.envs import describe_task
from tests.unizero.helpers import CPU, settings, train
from tests.unizero.tasks import SPOT

HOPPER, FINGER = "dm_control/hopper-stand-v0", "dm_control/finger-spin-v0"


def test_a_later_option_for_all_tasks_replaces_an_earlier_one_for_a_single_task(tmp_path):
    file = tmp_path / "tasks.yaml"
    file.write_text("env: {ids: [Pendulum-v1], options: {g: 1, Pendulum-v1: {g: 2, max_episode_steps: 9}}}")

    def options(*words):
        return new_config(APP, given_values(APP.config, [str(file), *words])).env.options_of("Pendulum-v1")

    assert options() == {"g": 2, "max_episode_steps": 9}
    assert options("env.options.g=3") == {"g": 3, "max_episode_steps": 9}


def test_a_task_keeps_its_own_horizons_beside_others():
    alone = new_config(APP, {"env.ids": [HOPPER, FINGER]})
    assert alone.env.action_repeat == {HOPPER: 4, FINGER: 4} and alone.run.steps == 600_000
    assert alone.learning.discount == pytest.approx(0.99**2) and alone.learning.return_steps == 5
    mixed = new_config(APP, {"env.ids": [HOPPER, "CartPole-v1"]})
    assert mixed.model == alone.model and mixed.env.action_repeat == {HOPPER: 4}
    assert mixed.learning.discount == {HOPPER: alone.learning.discount, "CartPole-v1": 0.99}
    assert mixed.learning.return_steps == {HOPPER: 5, "CartPole-v1": 10}
    assert mixed.collect.epsilon_steps == {HOPPER: alone.collect.epsilon_steps, "CartPole-v1": 20_000}


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        (["PongNoFrameskip-v4"], "screens"),
        ([SPOT], "screens"),
        (["CartPole-v1", "MinAtar/Asterix-v1", SPOT], "screens"),
        (["CartPole-v1", "MinAtar/Asterix-v1"], "boards"),
        ([HOPPER, "CartPole-v1"], "continuous_control"),
        (["CartPole-v1"], "vectors"),
    ],
)
def test_the_preset_goes_by_the_kind_of_observation(ids, kind):
    config = new_config(APP, {"env.ids": ids})
    assert APP.preset(config) == PRESETS / f"{kind}.yaml"
    assert config.model.context == 4


def test_images_that_are_too_small_for_the_screen_encoder_get_the_cnn():
    config = new_config(APP, {"env.ids": ["ALE/Pong-v5", SPOT], "env.options": {SPOT: {"side": 20}}})
    tasks = [describe_task(config.env, name) for name in config.env.tasks]
    views = new_model(config.model, tasks, 0, CPU).views
    assert [type(view.encoder).__name__ for view in views] == ["ScreenEncoder", "ConvolutionalEncoder"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (4, 4, 32)),
        ({"model.context": 1}, (4, 1, 32)),
        ({"model.context": 3, "env.id": "MinAtar/Asterix-v1"}, (3, 3, 128)),
        ({"model.context": 8, "model.window": 8}, (8, 8, 32)),
        ({"model.window": 1}, (1, 1, 128)),
        ({"model.window": 9}, (9, 4, 32)),
    ],
)
def test_a_window_and_a_context_are_fitted_to_each_other(given, expected):
    config = new_config(APP, {"env.id": "CartPole-v1", **given})
    assert (config.model.window, config.model.context, config.learning.batch) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model.window": 2, "model.context": 3}, "needs model.window=3"),
        ({"learning.discount": 1.5}, "from 0 to 1"),
        ({"learning.discount": float("nan")}, "from 0 to 1"),
        ({"learning.discount": {"Acrobot-v1": 0.9}}, "one for each of CartPole-v1"),
        ({"learning.return_steps": 0}, "from 1 to 1024"),
        ({"collect.epsilon_steps": {"CartPole-v1": 0}}, "1 or more"),
    ],
)
def test_impossible_horizons_are_refused(given, message):
    with pytest.raises(UsageError, match=message):
        new_config(APP, {"env.id": "CartPole-v1", **given})


@pytest.mark.parametrize("task", [HOPPER, "MinAtar/Asterix-v1", "ALE/Boxing-v5"])
@pytest.mark.parametrize(
    "given",
    [
        {"model.context": 2},
        {"model.window": 2},
        {"model.heads": 8},
        {"replay.capacity": 200},
        {"learning.batch": 20_000},
        {"env.action_repeat": {}},
    ],
)
def test_a_preset_gives_way_to_what_is_given(task, given):
    config = new_config(APP, {"env.id": task, **given})
    for key, value in given.items():
        section, name = key.split(".")
        assert getattr(getattr(config, section), name) == value


def test_another_batch_keeps_the_presets_replay_unless_it_needs_more():
    def capacity(batch):
        return new_config(APP, {"env.id": "Pendulum-v1", "learning.batch": batch}).replay.capacity

    assert capacity(128) == 20_000 and capacity(20_000) > 40_000


def test_a_pretrained_task_keeps_the_action_repeat_that_it_learnt_with(tmp_path, capsys):
    words = f"env.id={HOPPER} run.updates=1 collect.games=2 learning.batch=4 eval.episodes=1 eval.max_steps=2"
    hpcrl.train(
        "unizero", given_values(APP.config, [*words.split(), f"run.dir={tmp_path}", "env.action_repeat={}"])
    )
    assert f"preset {PRESETS / 'continuous_control.yaml'}" in capsys.readouterr().err
    config = new_config(APP, {"env.ids": [HOPPER, FINGER], "run.init_from": str(tmp_path)})
    assert config.env.action_repeat == {FINGER: 4}


def test_tasks_of_different_kinds_each_get_their_own_weights_and_clipping():
    config = new_config(APP, {"env.ids": ["ALE/Pong-v5", "Pendulum-v1"], "loss.policy": 3})
    assert config.loss.value == {"ALE/Pong-v5": 2, "Pendulum-v1": 0.3} and config.loss.policy == 3
    assert config.learning.clip_rewards == {"ALE/Pong-v5": True, "Pendulum-v1": False}


def test_a_null_asks_for_the_tasks_value_on_a_resume_too(tmp_path):
    words = "tests/unizero/tiny.yaml", f"run.dir={tmp_path}", "run.steps=1", "run.threads=1"
    hpcrl.train("unizero", given_values(APP.config, [*words, "loss.value=7", "eval.simulations=1"]))
    config = resolve_config(APP, [*words, "loss.value=null", "eval.simulations=null"])
    assert (config.loss.value, config.eval.simulations) == ({"CartPole-v1": 0.5, "Pendulum-v1": 0.3}, 3)


def test_the_rate_falls_with_the_steps(tmp_path):
    words = "env.id=CartPole-v1 collect.games=4 learning.batch=8 learning.rate=0.01 eval.episodes=1"
    config = settings(*words.split(), f"run.dir={tmp_path}", "run.steps=640", "learning.final_rate_share=0")
    _, metrics = train(config)
    assert metrics["learning_rate"] == pytest.approx(0.005, abs=0.001)  # The mean over the run.
