"""A new run stores the values that it uses. A null remains only for what is off or follows something else."""

import operator

import pytest

import hpcrl
from hpcrl.runtime import catalogue
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings.schema import flatten
from hpcrl.runtime.store.models import read_model

SIMULATOR = "env.ranks env.step_seconds"
NULLS = {
    "actor_critic": {
        "off": f"eval.every_steps eval.last_seconds {SIMULATOR}",
        "follow the ranks or the work": "actor.games actor.total_games trainer.count trainer.rollouts",
        "differ between training and eval": "eval.episodes",
    },
    "ncnes": {
        "off": f"learning.rate test.every_seconds test.every_steps {SIMULATOR}",
        "follow the id": "env.max_steps",
        "differ between layers": "evolution.initial_range evolution.initial_deviation",
    },
    "unizero": {
        "off": "env.id collect.episodes collect.temperature_updates learning.updates_per_round "
        "learning.cosine_updates loss.adaptive_entropy_updates eval.every_seconds eval.every_steps",
        "are for simulators": SIMULATOR,
    },
    "robot": {
        "off": "observation.autoencoder keypoints.bodies ppo.rollout learning.rate eval.every_seconds "
        f"eval.last_seconds sac.dataset sac.most_updates_per_step {SIMULATOR}",
        "follow the ranks or the work": "ppo.steps",
        "follow the id": "env.max_steps",
    },
    "robot.autoencoder": {},
}


def new_config(app, given):
    return resolve.new_config(catalogue.find(app), given)


@pytest.mark.parametrize("app", NULLS)
def test_every_null_has_a_reason(app):
    config = new_config(app, {"env.id": "Pendulum-v1"} if app == "robot" else {})
    values = flatten(type(config), config.model_dump())
    nulls = {key for key, value in values.items() if value is None and not key.startswith("run.")}
    assert nulls <= set(" ".join(NULLS[app].values()).split())


@pytest.mark.parametrize(
    ("app", "given", "expected"),
    [
        ("robot", {"env.id": "Pendulum-v1"}, {"sac.hidden": [64, 64], "sac.target_entropy": -1}),
        ("robot", {"env.id": "Pendulum-v1", "sac.hidden": [8]}, {"sac.residual_width": 0}),
        ("robot", {"env.id": "Pendulum-v1", "eval.every_seconds": 9}, {"eval.every_steps": None}),
        ("robot", {"env.id": "Pendulum-v1", "observation.frames": 30}, {"sac.hidden": [256, 256]}),
        ("robot", {"env.id": "Pendulum-v1", "sac.discount": None}, {"sac.discount": 0.99}),
        ("unizero", {"env.id": "ALE/Pong-v5", "loss.value": None}, {"loss.value": 2}),
        ("robot", {}, {"sac.hindsight": True, "sac.discount": 0.95, "sac.target_entropy": -3}),
        ("robot", {"algorithm.name": "ppo"}, {"sac.hindsight": False, "eval.selection_episodes": 20}),
        ("robot", {"observation.keypoints": True}, {"sac.discount": 0.95, "keypoints.bodies": ["target"]}),
        ("actor_critic", {"env.id": "Taxi-v4"}, {"model.width": 128, "learning.clip_rewards": False}),
        ("actor_critic", {"env.id": "ALE/Pong-v5"}, {"model.width": 256, "learning.clip_rewards": True}),
        ("ncnes", {"env.id": "ALE/Pong-v5"}, {"evolution.initial_range": 10}),
        ("unizero", {"env.id": "Pendulum-v1"}, {"loss.value": 0.3, "learning.clip_rewards": False}),
        ("unizero", {"env.ids": ["Pendulum-v1", "CartPole-v1"]}, {"eval.simulations": 16}),
        ("robot.autoencoder", {"model.name": "dsae"}, {"learning.velocity_weight": 0.1}),
    ],
)
def test_the_values_follow_the_task(app, given, expected):
    if app == "robot" and "env.id" not in given:
        pytest.importorskip("panda_gym")
    config = new_config(app, given)
    assert {key: operator.attrgetter(key)(config) for key in expected} == expected


@pytest.mark.parametrize("app", ["actor_critic", "ncnes", "unizero", "robot"])
def test_settings_resolve_in_silence_without_an_environment(app, capsys):
    assert new_config(app, {"env.id": "tests.tasks:Unlicensed-v0"}) and not capsys.readouterr().out


def test_a_later_default_does_not_change_a_robot_run(tmp_path, monkeypatch):
    def train(steps):
        given = {"env.id": "tests.tasks:Cue-v0", "env.options.continuous": True, "sac.buffer": 100}
        run = hpcrl.train("robot", given | {"run.dir": tmp_path, "run.steps": steps, "run.threads": 1})
        return read_model(run).settings["sac"]

    first = train(10)
    monkeypatch.setattr("hpcrl.robot.defaults.FEW_NUMBERS", 0)
    assert train(20) == first and first["hidden"] == [64, 64]
