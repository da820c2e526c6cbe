"""The training command on small tasks, and what becomes of its models."""

import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import onnxruntime
import pytest

import hpcrl
from hpcrl.robot import commands, export
from hpcrl.robot.roles.setup import set_up
from hpcrl.robot.tasks.construction import make_env
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.robot.tasks import AIM, POINT, configured

SAC = f"env.id={POINT}", "sac.hidden=[32, 32]", "sac.batch=64", "sac.rate=3e-3", "sac.warm_up=200"
LEARNING = *SAC, "env.options={size: 4}", "run.steps=3000"
PPO = (
    f"env.id={AIM}",
    "algorithm.name=ppo",
    "ppo.rollout=64",
    "ppo.rate=3e-3",
    "ppo.epochs=4",
    "collector.envs=2",
)


def train(directory, *words, **options):
    return launch.run("hpcrl.robot", f"run.dir={directory}", *words, **options)


def trainer_state(directory):
    checkpoints = Checkpoints(directory, "robot")
    return checkpoints.read(checkpoints.serials()[-1]).states("trainer")[0]


def score(directory, capsys, **settings):
    commands.evaluate([str(directory)], settings)
    return launch.last_json(SimpleNamespace(stdout=capsys.readouterr().out))


@pytest.fixture(scope="module")
def sac_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sac")
    result = train(
        directory,
        *LEARNING,
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "gymnasium" in imported and not imported & {"torch", "panda_gym", "pybullet"}
    return directory


@pytest.fixture(scope="module")
def ppo_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ppo")
    train(directory, *PPO, "run.steps=5120", "observation.frames=2", ranks=2)
    return directory


def test_sac_learns_a_sparse_goal_task_with_hindsight_and_not_without(sac_run, tmp_path, capsys):
    train(tmp_path, *LEARNING, "sac.hindsight=false")
    assert score(sac_run, capsys)["success_rate"] > 0.85 and score(tmp_path, capsys)["success_rate"] < 0.5


def test_ppo_learns_on_two_ranks_from_whole_rollouts(ppo_run, capsys):
    """The best constant action scores -1."""
    assert score(ppo_run, capsys)["score"] > -0.25
    rounds = 5120 // (2 * 2 * 64)
    assert (status(ppo_run)["steps"], status(ppo_run)["updates"]) == (5120, rounds * 4 * 4)


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_round_of_ppo_has_as_many_steps_on_any_number_of_ranks(ranks, tmp_path):
    """On 4 ranks, two collectors would be left with too short a rollout."""
    train(tmp_path, f"env.id={AIM}", "algorithm.name=ppo", "ppo.steps=64", "run.steps=100", ranks=ranks)
    assert (status(tmp_path)["steps"], status(tmp_path)["updates"]) == (128, 20)


def test_the_best_model_is_the_first_with_the_highest_score(sac_run):
    rows = [row for row in launch.metrics(sac_run) if "eval/score" in row]
    best, model = max(rows, key=lambda row: row["eval/score"]), read_model(sac_run).model
    assert len(rows) > 1 and (model["score"], model["steps"]) == (best["eval/score"], best["eval/steps"])


def test_a_failed_environment_loses_nothing_and_the_resume_has_no_second_warm_up(tmp_path):
    common = *SAC, "run.steps=700", "sac.updates_per_step=0.5", "eval.every_steps=1e6"
    result = train(tmp_path, *common, "env.options={fails_at: 405}", expect=1)
    assert "(collector)" in result.stderr and "the motor burnt out" in result.stderr
    assert (status(tmp_path)["steps"], status(tmp_path)["updates"]) == (400, 100)
    before = trainer_state(tmp_path)

    train(tmp_path, *common, "env.options={}", "sac.warm_up=600", "collector.envs=3", ranks=3)

    after, state = status(tmp_path), trainer_state(tmp_path)
    assert (
        after["updates"] + state["updates_owed"] == (after["steps"] - 200) / 2 and state["updates_owed"] <= 15
    )
    assert state["learner"]["optimisers"]["critics"]["steps"] == after["updates"]
    stored = [len(storage.read(tmp_path / "replay" / name)["rows"]["rewards"]) for name in state["chunks"]]
    assert state["chunks"][:1] == before["chunks"]
    assert sum(stored) + sum(len(rows["rewards"]) for rows in state["open"].values()) == after["steps"]


def test_the_best_model_outlives_a_failure_of_the_evaluators_environment(tmp_path):
    common = *SAC, "run.steps=600", "eval.every_steps=100", "eval.selection_episodes=20", "sac.rate=0"
    result = train(tmp_path, *common, "env.options={fails_at: 500}", expect=1)
    assert "(evaluator)" in result.stderr and status(tmp_path)["updates"] > 0
    best = read_model(tmp_path).model

    result = train(tmp_path, *common, "env.options={fails_at: 5, gives_nan: true}", expect=1)

    assert "not finite" in result.stderr
    assert best["score"] is not None and read_model(tmp_path).model["score"] == best["score"]


@pytest.mark.parametrize("run", ["sac_run", "ppo_run"])
def test_the_exported_policy_acts_like_the_agent(run, request, tmp_path):
    directory = request.getfixturevalue(run)
    export.export(str(directory), str(tmp_path / "policy.onnx"), {})
    agent = hpcrl.load(directory)
    env = agent.make_env()
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    flat = np.array([gymnasium.spaces.flatten(env.observation_space, one) for one in seen], np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        ["actions"], {"observations": flat}
    )
    np.testing.assert_allclose(actions, [agent.act(one) for one in seen], atol=1e-5)
    assert actions.std(0).min() > 0.01
    with pytest.raises(UsageError, match="make_env"):
        agent.act(np.zeros(1))


def begin(*words):
    return set_up(SimpleNamespace(saved=lambda role: [], threads=1), configured(*words))


def test_init_from_takes_the_weights_or_says_why_not(sac_run):
    weights = begin(*LEARNING, f"run.init_from={sac_run}").model.weights
    np.testing.assert_equal(weights, read_model(sac_run).model["weights"])
    for word, named in (("sac.hidden=[8]", "hidden layers"), ("env.options={size: 3}", "observations")):
        with pytest.raises(UsageError, match=named):
            begin(*LEARNING, f"run.init_from={sac_run}", word)


def test_only_goal_tasks_from_state_get_the_small_networks():
    goal, other = (
        begin(f"env.id={POINT}", "sac.discount=0.5").config.sac,
        begin("env.id=Pendulum-v1").config.sac,
    )
    assert (goal.hindsight, goal.hidden, goal.discount) == (True, [64, 64], 0.5)
    assert (other.hindsight, other.hidden, other.discount) == (False, [128, 128], 0.99)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["env.id=CartPole-v1"], "actor_critic"),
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
    assert weights["critics.0"].shape[2] == weights["policy.0"].shape[2] + 6 + 3  # Both goals, and an action.
    assert "sac.hindsight" in train(tmp_path, "run.steps=200", "sac.hindsight=false", expect=2).stderr
