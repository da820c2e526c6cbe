"""The training command on small tasks, and what becomes of its models."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import hpcrl
from hpcrl.robot.app import APP
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.roles.setup import set_up
from hpcrl.robot.tasks.construction import make_env
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.settings.reading import read_file
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.robot.models import assert_exports_its_actions, score
from tests.robot.tasks import AIM, POINT, configured, resolved, train

SAC = f"env.id={POINT}", "sac.hidden=[32, 32]", "sac.batch=64", "sac.rate=3e-3", "sac.warm_up=200"
LEARNING = *SAC, "env.options={size: 4}", "run.steps=3000"


def trainer_state(directory):
    checkpoints = Checkpoints(directory, "robot")
    return checkpoints.read(checkpoints.serials()[-1]).states("trainer")[0]


@pytest.fixture(scope="module")
def sac_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sac")
    result = launch.run(
        "hpcrl.robot", f"run.dir={directory}", *LEARNING, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "gymnasium" in imported and not imported & {"torch", "panda_gym", "pybullet"}
    return directory


def test_sac_learns_a_sparse_goal_task_with_hindsight_and_not_without(sac_run, tmp_path, capsys):
    train(tmp_path, *LEARNING, "sac.hindsight=false")
    assert score(sac_run, capsys)["success_rate"] > 0.85 and score(tmp_path, capsys)["success_rate"] < 0.5


def test_the_best_model_is_the_first_with_the_highest_score(sac_run):
    rows = [row for row in launch.metrics(sac_run) if "eval/score" in row]
    best, model = max(rows, key=lambda row: row["eval/score"]), read_model(sac_run).model
    assert len(rows) > 1 and (model["score"], model["steps"]) == (best["eval/score"], best["eval/steps"])


def test_a_failed_environment_loses_nothing_and_the_resume_has_no_second_warm_up(tmp_path):
    common = *SAC, "run.steps=700", "sac.updates_per_step=0.5", "eval.every_steps=1e6"
    with pytest.raises(RuntimeError, match=r"(?s)\(collector\).*the motor burnt out"):
        train(tmp_path, *common, "env.options={fails_at: 405}")
    assert (status(tmp_path)["steps"], status(tmp_path)["updates"]) == (400, 100)
    before = trainer_state(tmp_path)

    changes = "env.options={}", "sac.warm_up=600", "collector.envs=3"
    launch.run("hpcrl.robot", f"run.dir={tmp_path}", *common, *changes, ranks=2)

    after, state = status(tmp_path), trainer_state(tmp_path)
    assert after["updates"] + state["pending_updates"] == (after["steps"] - 200) / 2
    assert state["pending_updates"] <= 15
    assert state["learner"]["optimisers"]["critics"]["steps"] == after["updates"]
    stored = [len(storage.read(tmp_path / "replay" / name)["rows"]["rewards"]) for name in state["chunks"]]
    assert state["chunks"][:1] == before["chunks"]
    assert sum(stored) + sum(len(rows["rewards"]) for rows in state["unfinished"].values()) == after["steps"]


def test_a_resume_obeys_another_replay_ratio(tmp_path):
    train(tmp_path, *SAC, "run.steps=300")
    train(tmp_path, "run.steps=400", "sac.updates_per_step=3")
    assert status(tmp_path)["updates"] + trainer_state(tmp_path)["pending_updates"] == 100 + 300


def test_the_best_model_outlives_a_failure_of_the_evaluators_environment(tmp_path):
    common = *SAC, "run.steps=600", "eval.every_steps=100", "eval.selection_episodes=20", "sac.rate=0"
    with pytest.raises(RuntimeError, match=r"\(evaluator\)"):
        train(tmp_path, *common, "env.options={fails_at: 500}")
    assert status(tmp_path)["updates"] > 0
    best = read_model(tmp_path).model

    with pytest.raises(RuntimeError, match="not finite"):
        train(tmp_path, *common, "env.options={fails_at: 5, gives_nan: true}")

    assert best["score"] is not None and read_model(tmp_path).model["score"] == best["score"]


def test_the_exported_policy_acts_like_the_agent(sac_run, tmp_path):
    assert_exports_its_actions(sac_run, tmp_path)
    with pytest.raises(UsageError, match="make_env"):
        hpcrl.load(sac_run).act(np.zeros(1))


def test_a_diverging_run_says_so(tmp_path):
    with pytest.raises(RuntimeError, match="non-finite at update"):
        train(tmp_path, *SAC, "sac.rate=1e30")


def begin(*words):
    return set_up(SimpleNamespace(saved=lambda role: [], threads=1), resolved(*words))


def test_init_from_takes_the_weights_or_says_why_not(sac_run):
    weights = begin(*LEARNING, f"run.init_from={sac_run}").model.weights
    np.testing.assert_equal(weights, read_model(sac_run).model["weights"])
    for word, named in (
        ("sac.hidden=[8]", "hidden layers"),
        ("env.options={size: 3}", "observations"),
        ("algorithm.name=ppo", "algorithm.name"),
    ):
        with pytest.raises(UsageError, match=named):
            begin(*LEARNING, f"run.init_from={sac_run}", word)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ([f"env.id={POINT}"], "goals"),
        ([f"env.id={POINT}", "algorithm.recipe=reference"], "goals"),
        (["env.id=Pendulum-v1"], "small"),
        (["env.id=Pendulum-v1", "observation.frames=2"], "general"),
        (["env.id=Pendulum-v1", "algorithm.recipe=reference"], "reference"),
        (["env.id=tests.tasks:PictureAndVector-v0", "env.options.continuous=true"], "pictures"),
    ],
)
def test_the_preset_follows_the_kind_of_task_and_yields_to_what_is_given(words, name):
    config = resolved(*words, "sac.discount=0.5")
    preset = read_file(RobotConfig, path := APP.preset(config))
    assert path.stem == name and config.sac.hindsight == (name == "goals") and config.sac.discount == 0.5
    assert (config.sac.hidden, config.sac.tau) == (preset["sac.hidden"], preset["sac.tau"])


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["env.id=CartPole-v1"], "algorithm.name=ppo, hpcrl actor_critic or hpcrl ncnes"),
        (["model.memory=gru"], "needs algorithm.name=ppo"),
        (["trainer.count=2"], "SAC has one trainer"),
        (["env.id=Pendulum-v1", "model.name=grid"], "needs observations of planes"),
        (["env.id=Pendulum-v1", "model.name=dens"], "model.name=dens is unknown"),
        (["model.name=my:Own", "observation.standardise=true"], "as they are"),
        ([f"env.id={AIM}", "env.options={bounded: false}"], "algorithm.name=ppo"),
        (["env.id=Pendulum-v1", "sac.hindsight=true"], "compute_reward"),
        (["env.id=tests.robot.tasks:OneGoalAtATime-v0"], "batches of goals"),
        (["env.id=Pendulum-v1", "observation.keypoints=true"], "only panda-gym"),
        (["env.id=Pendulum-v1", "sac.hidden=[16384, 16384, 16384, 16384]", "sac.batch=1e6"], "GiB"),
        (["env.id=PandaStack-v3", "sac.hindsight=true", "observation.keypoints=true"], "one target"),
        (["sac.hindsight=true", "observation.immeasurable=false"], "holds the goal"),
        (["sac.hindsight=true", "algorithm.name=ppo"], "no replay"),
        (["observation.measurable=false", "observation.immeasurable=false"], "every part"),
        (["observation.feature_points=true"], "needs observation.autoencoder"),
        (["observation.feature_points=true", "observation.autoencoder=nowhere"], "nowhere does not exist"),
    ],
)
def test_settings_that_cannot_work_are_refused(words, named):
    with pytest.raises(UsageError, match=named):
        begin(*words)


def test_a_missing_extra_gets_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "panda_gym", None)
    with pytest.raises(UsageError, match=r"pip install .*\[robot\]"):
        begin()


def test_a_task_that_always_starts_solved_is_given_up():
    with pytest.raises(Fault, match="100 resets"):
        make_env(configured(f"env.id={POINT}", "env.options={size: 0}"), None).reset(seed=0)


def test_frames_are_stacked_oldest_first_and_cleared_by_a_reset():
    plain, stacked = (
        make_env(configured("env.id=Pendulum-v1", f"observation.frames={n}"), None) for n in (1, 3)
    )
    for seed in (0, 1):
        frames, found = [np.zeros(3)] * 2 + [plain.reset(seed=seed)[0]], stacked.reset(seed=seed)[0]
        for _ in range(4):
            np.testing.assert_array_equal(found, np.concatenate(frames[-3:]))
            frames.append(plain.step([1.0])[0])
            found = stacked.step([1.0])[0]


def test_keypoints_get_hindsight_by_default_and_keep_it_on_a_resume(tmp_path):
    pytest.importorskip("panda_gym")
    words = "env.id=PandaPush-v3 observation.immeasurable=false observation.keypoints=true sac.warm_up=60"
    words += " sac.batch=16 eval.last_seconds=0"
    for steps in (100, 150):
        train(tmp_path, *words.split(), f"run.steps={steps}")
    weights = trainer_state(tmp_path)["model"]["weights"]
    inputs = [weights[f"{network}.0.weight"].shape[1] for network in ("policy", "critics.0")]
    assert inputs[1] == inputs[0] + 6 + 3  # Both goals, and an action.
    with pytest.raises(UsageError, match=r"sac\.hindsight"):
        train(tmp_path, "run.steps=200", "sac.hindsight=false")
