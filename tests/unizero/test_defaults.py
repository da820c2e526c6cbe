"""What a new run gets from its tasks' ids."""

import pytest

import hpcrl
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.runtime.runner.resolve import given_values, new_config
from hpcrl.unizero.app import APP
from hpcrl.unizero.defaults import PRESETS
from tests.unizero.helpers import settings, train

HOPPER, FINGER = "dm_control/hopper-stand-v0", "dm_control/finger-spin-v0"


def test_a_later_option_for_all_tasks_replaces_an_earlier_one_for_a_single_task(tmp_path):
    file = tmp_path / "tasks.yaml"
    file.write_text("env: {ids: [Pendulum-v1], options: {g: 1, Pendulum-v1: {g: 2, max_episode_steps: 9}}}")

    def options(*words):
        return new_config(APP, given_values(APP.config, [str(file), *words])).env.options_of("Pendulum-v1")

    assert options() == {"g": 2, "max_episode_steps": 9}
    assert options("env.options.g=3") == {"g": 3, "max_episode_steps": 9}


def test_a_suite_has_its_preset_and_a_mixture_only_the_action_repeats():
    alone = new_config(APP, {"env.ids": [HOPPER, FINGER]})
    assert (alone.model.window, alone.run.steps) == (1, 500_000)
    assert alone.env.action_repeat == {HOPPER: 4, FINGER: 4}
    mixed = new_config(APP, {"env.ids": [HOPPER, "CartPole-v1"]})
    assert (mixed.model.window, mixed.env.action_repeat) == (2, {HOPPER: 4})
    assert new_config(APP, {"env.id": "PongNoFrameskip-v4"}).model.image_encoder == "keypoints"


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


def test_a_pretrained_task_keeps_the_action_repeat_that_it_learnt_with(tmp_path, capsys):
    words = f"env.id={HOPPER} run.updates=1 collect.games=2 learning.batch=4 eval.episodes=1 eval.max_steps=2"
    hpcrl.train(
        "unizero", given_values(APP.config, [*words.split(), f"run.dir={tmp_path}", "env.action_repeat={}"])
    )
    assert f"preset {PRESETS / 'dm_control.yaml'}" in capsys.readouterr().err
    config = new_config(APP, {"env.ids": [HOPPER, FINGER], "run.init_from": str(tmp_path)})
    assert config.env.action_repeat == {FINGER: 4}


def test_tasks_of_different_kinds_each_get_their_own_weights_and_clipping():
    config = new_config(APP, {"env.ids": ["ALE/Pong-v5", "Pendulum-v1"], "loss.policy": 3})
    assert config.loss.value == {"ALE/Pong-v5": 0.5, "Pendulum-v1": 0.1} and config.loss.policy == 3
    assert config.learning.clip_rewards == {"ALE/Pong-v5": True, "Pendulum-v1": False}


def test_a_null_asks_for_the_tasks_value_on_a_resume_too(tmp_path):
    words = "tests/unizero/tiny.yaml", f"run.dir={tmp_path}", "run.steps=1", "run.threads=1"
    hpcrl.train("unizero", given_values(APP.config, [*words, "loss.value=7", "eval.simulations=1"]))
    config = resolve_config(APP, [*words, "loss.value=null", "eval.simulations=null"])
    assert (config.loss.value, config.eval.simulations) == ({"CartPole-v1": 0.5, "Pendulum-v1": 0.1}, 3)


def test_the_rate_falls_with_the_steps(tmp_path):
    words = "env.id=CartPole-v1 collect.games=4 learning.batch=8 learning.rate=0.01 eval.episodes=1"
    config = settings(*words.split(), f"run.dir={tmp_path}", "run.steps=640", "learning.final_rate_share=0")
    _, metrics = train(config)
    assert metrics["learning_rate"] == pytest.approx(0.005, abs=0.001)  # The mean over the run.
