"""Every file in configs/ trains for a few steps, or is validated if it is meant for GPUs."""

import itertools

import pytest

from hpcrl.runtime import catalogue
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

pytestmark = pytest.mark.release
CONFIGS = sorted(
    str(path.relative_to(launch.ROOT / "configs")) for path in launch.ROOT.glob("configs/**/*.yaml")
)
NEED_A_GPU = {
    "gomoku/gpu.yaml",
    "gomoku/mixed.yaml",
    "gomoku/reference.yaml",
    "unizero/atari.yaml",
    "unizero/reference_atari.yaml",
    "unizero/reference_dmc.yaml",
    "robot/autoencoder/push_reference.yaml",
}
# A policy's config, its autoencoder's, and the dataset that this names.
FEATURE_POINTS = [
    ("robot/reach_feature_points.yaml", "robot/autoencoder/reach.yaml", "runs/reach-images"),
    ("robot/push_feature_points.yaml", "robot/autoencoder/push.yaml", "runs/push-images-64"),
]
# These shorten the wait for the first update and the closing tests, with the task and network unchanged.
BRIEFLY = {
    "gomoku": "replay.start=50 selfplay.games=4",
    "unizero": "learning.batch=8 collect.games=4 eval.episodes=1 eval.max_steps=5",
    "ncnes": "env.max_steps=5 evolution.samples=2 test.episodes=1",
    "actor_critic": "eval.last_seconds=0",
    "robot": "sac.warm_up=120 ppo.rollout=16 eval.last_seconds=0",
    "robot.autoencoder": "",
}


def application(name):
    return ".".join(name.split("/")[:-1])


def train(name, cwd, *words):
    app, path = application(name), launch.ROOT / "configs" / name
    words = "run.updates=1", "run.threads=1", *BRIEFLY[app].split(), *words
    launch.run(f"hpcrl.{app}", path, *words, cwd=cwd)
    (report,) = (status(run) for run in cwd.glob("runs/*") if RunDirectory(run).app() == app)
    assert report["state"] == "finished" and report["steps"] > 0 and report["updates"] > 0


@pytest.mark.parametrize("name", sorted({*CONFIGS} - NEED_A_GPU - {*itertools.chain(*FEATURE_POINTS)}))
def test_a_config_trains(name, tmp_path):
    if name.startswith("robot/"):
        pytest.importorskip("panda_gym")
    train(name, tmp_path)


@pytest.mark.parametrize(("policy", "autoencoder", "dataset"), FEATURE_POINTS)
def test_the_configs_for_feature_points_train_in_their_order(policy, autoencoder, dataset, tmp_path):
    pytest.importorskip("panda_gym")
    words = "collect", dataset, launch.ROOT / "configs" / policy, "dataset.sequences=40"
    launch.run("hpcrl.robot", *words, cwd=tmp_path)
    train(autoencoder, tmp_path)
    train(policy, tmp_path)


@pytest.mark.parametrize("name", sorted(NEED_A_GPU))
def test_a_config_for_gpus_is_valid(name):
    model = catalogue.find(application(name)).config
    assert resolve.build(model, resolve.read_settings(model, launch.ROOT / "configs" / name)) != model()


@pytest.mark.parametrize("name", ["unizero/reference_atari.yaml", "unizero/reference_dmc.yaml"])
def test_the_tasks_of_a_config_for_gpus_train_with_a_narrow_model(name, tmp_path):
    narrow = "model.width=48 model.image_layers=1 search.simulations=2 eval.simulations=2 eval.max_steps=2"
    few = "collect.games=1 collect.steps=3 learning.batch=1 replay.capacity=100"
    train(name, tmp_path, *narrow.split(), *few.split())
