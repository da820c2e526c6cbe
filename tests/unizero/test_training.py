import json
import shutil

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hpcrl
from hpcrl.rl.evaluation.commands import evaluate_agents
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from hpcrl.unizero.app import APP
from hpcrl.unizero.roles.trainer import Trainer
from hpcrl.unizero.tasks.envs import describe_task, make_env
from tests import launch
from tests.unizero.helpers import new_job, run_settings, settings, train
from tests.unizero.tasks import AIM, ECHO, ENDLESS, PAIRS, RAISING

QUICK = "collect.games=16 collect.steps=6 collect.epsilon_steps=null learning.batch=32 learning.rate=3e-3"
QUICK += " search.method=gumbel loss.latent=0.1 model.bins=21 model.bin_limit=2 model.layers=1"
QUICK += " model.window=2 learning.updates_per_round=20 eval.episodes=30"


def evaluated(capsys, run, **given):
    evaluate_agents([str(run)], {"run.threads": 1} | {key.replace("__", "."): v for key, v in given.items()})
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learnt")
    train(run_settings(f"env.ids=[{ECHO},{AIM}]", f"run.dir={directory}", "run.updates=500", *QUICK.split()))
    return directory


def test_one_model_learns_a_memory_task_and_a_continuous_one(learnt, tmp_path, capsys):
    words = (
        f"env.ids=[{ECHO},{AIM}]",
        f"run.dir={tmp_path}",
        "run.updates=20",
        *QUICK.split(),
        "learning.rate=0",
    )
    train(run_settings(*words))
    trained, control = (evaluated(capsys, run)["tasks"] for run in (learnt, tmp_path))
    forgetful = evaluated(capsys, learnt, model__context=1, eval__task=ECHO)["tasks"]
    assert trained[ECHO]["mean_return"] == 1 and trained[AIM]["mean_return"] > -0.3
    assert control[ECHO]["mean_return"] < 0.6 and control[AIM]["mean_return"] < -0.35
    assert list(forgetful) == [ECHO] and forgetful[ECHO]["mean_return"] < 0.6


def test_eval_searches_as_long_as_it_is_told(learnt, capsys):
    for given, expected in [
        ({}, 16),
        ({"search__simulations": 2}, 2),
        ({"search__simulations": 2, "eval__simulations": 0}, 0),
        ({"eval__simulations": None}, 16),
    ]:
        assert evaluated(capsys, learnt, eval__episodes=1, **given)["simulations"] == expected


def test_an_agent_plays_the_task_that_it_is_asked_for(learnt):
    echo, aim = hpcrl.load(learnt), hpcrl.load(learnt, task=AIM)
    env = echo.make_env()
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        echo.reset()
        observation, *_ = env.step(echo.act(observation))
        assert env.step(echo.act(observation))[1] == 1
    observation, _ = gymnasium.make(AIM).reset(seed=0)
    assert aim.make_env().action_space.contains(aim.act(observation))
    for side in (-1, 1):
        aim.reset()
        assert 0.2 < side * (aim.act(np.float32([0.8 * side]))[0] - 12) < 1.5
    with pytest.raises(UsageError, match="shape"):
        echo.act(observation)
    with pytest.raises(UsageError, match="Choose one of"):
        hpcrl.load(learnt, task="Acrobot-v1")


def test_a_pretrained_start_matches_tasks_by_name_and_freezes_only_on_request(learnt, tmp_path, capsys):
    words = f"env.ids=[CartPole-v1,{AIM}]", f"run.init_from={learnt}", "run.updates=2", *QUICK.split()
    source = read_model(learnt).model["weights"]
    trainer, _ = train(run_settings(*words, f"run.dir={tmp_path}", "learning.freeze=[backbone,encoders]"))
    loaded, _, new = capsys.readouterr().err.partition("New: ")
    assert f"heads.{AIM.replace('.', '_')}" in loaded and "CartPole" not in loaded
    assert "heads.CartPole-v1" in new and "Frozen: backbone, encoders" in new
    model = trainer.state()["model"]
    for name in model["weights"].keys() & source.keys():
        for weights in (model["weights"][name], model["target"][name]):
            change = np.abs(weights - source[name][: len(weights)]).max()
            assert change == 0 if name.startswith(("backbone", "encoders")) else 0 < change < 0.01, name
    with pytest.raises(UsageError, match=r"model\.layers=1"):
        train(run_settings(*words, f"run.dir={tmp_path}", "model.layers=3"))


def test_a_seed_repeats_a_run_and_the_options_all_take_effect(tmp_path):
    words = f"run.dir={tmp_path} run.updates=9 collect.games=3 collect.episodes=2"
    words += " learning.batch=6 eval.episodes=1 search.simulations=2"
    words += " eval.max_steps=12 eval.every_updates=3 learning.updates_per_round=3 search.method=puct"
    words += " env.options={Acrobot-v1:{max_episode_steps:9}} collect.epsilon_steps=null model.dropout=0.1"
    words += " tasks.weigh_by_return=true tasks.last_temperature=0.5 tasks.temperature_updates=1"
    words += " collect.temperature_updates=8 replay.priorities=maximum loss.adaptive_entropy_updates=5"
    words = [word.replace(":", ": ") for word in words.split()]
    runs = [train(run_settings(*words, f"run.seed={seed}")) for seed in (1, 1, 2)]
    first, again, other = (trainer.state()["optimiser"]["mean"] for trainer, _ in runs)
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    found = runs[0][1]
    # CartPole's return ranks higher: a weight of 1 for the first round, and then 0.4 against 1.6.
    assert (found["CartPole-v1/weight"], found["Acrobot-v1/weight"]) == pytest.approx((0.6, 1.4), abs=1e-4)
    assert found["Acrobot-v1/temperature"] == 0.25 and found["eval/return/Acrobot-v1"] == -9
    assert found["CartPole-v1/priority_trend"] > 0 and 0.99 < found["CartPole-v1/entropy_bonus"] < 1


def test_the_task_with_fewer_episodes_gets_more_of_the_batch(tmp_path):
    words = "run.steps=500 collect.games=1 collect.steps=4 learning.batch=20 learning.updates_per_step=0.02"
    words += f" env.ids=[{AIM},Pendulum-v1] tasks.allocate=true search.simulations=1 eval.max_steps=1"
    _, found = train(run_settings(f"run.dir={tmp_path}", *words.split()))
    assert found["Pendulum-v1/batch"] > 21 and found["Pendulum-v1/batch"] + found[f"{AIM}/batch"] == 40


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Two ranks. The second's one task is short of data for long, and two of three fail every evaluation."""
    directory = tmp_path_factory.mktemp("troubled")
    words = (
        "run.updates=6 model.width=16 collect.games=2 collect.steps=4 learning.batch=2 run.log_seconds=0.01"
    )
    words += " learning.updates_per_round=2 eval.every_updates=2 eval.episodes=2"
    words += " eval.seconds=0.1 eval.max_steps=1e9"
    words += (
        " replay.priorities=error replay.reanalyze_share=0.5 replay.sweeps_per_round=1 replay.sweep_windows=1"
    )
    words += f" replay.segment=2 env.ids=[{RAISING},{AIM},{ENDLESS}] run.dir={directory}"
    return directory, launch.run(
        "hpcrl.unizero", *words.split(), f"tasks.batches={{'{ENDLESS}': 30}}", ranks=2
    )


def test_all_ranks_wait_for_a_task_that_is_short_of_data(troubled):
    # A round is 4 steps of each task, so the eighth is the first with more than 30.
    assert (status(troubled[0])["steps"], status(troubled[0])["updates"]) == (10 * 12, 6)


def test_an_evaluation_that_raises_or_overruns_does_not_end_training(troubled):
    directory, result = troubled
    rows = [row for row in launch.metrics(directory) if "eval/failures" in row]
    assert [row["eval/failures"] for row in rows] == [2, 4, 6]
    assert result.stderr.count("RuntimeError: told to") == result.stderr.count("took over 0.1 s") == 3
    best = max(row[f"eval/return/{AIM}"] for row in rows)
    assert read_model(directory).model["returns"] == [[AIM, best]]


def test_a_resume_in_one_process_restores_what_two_ranks_saved(troubled):
    directory, _ = troubled
    before = storage.read(launch.checkpoints(directory)[-1])["roles"]["trainer"]
    config = resolve_config(APP, [f"run.dir={directory}", "run.threads=1"])
    after = Trainer(new_job(config, int(launch.checkpoints(directory)[-1].stem)), config).state()
    for key in before["0"].keys() - {"chunks", "replays"}:
        texts = {json.dumps(s[key], default=np.ndarray.tolist, sort_keys=True) for s in (after, before["0"])}
        assert len(texts) == 1, key
    saved = before["0"]["replays"] | before["1"]["replays"]
    for number, replay in after["replays"].items():
        assert (replay["chunks"], replay["mean_priority"]) == (
            saved[number]["chunks"],
            saved[number]["mean_priority"],
        )
        changes = (storage.read(directory / "replay" / state["changes"]) for state in (replay, saved[number]))
        np.testing.assert_equal(*changes)


def test_a_best_score_from_other_episodes_is_measured_again(troubled, tmp_path):
    directory = shutil.copytree(troubled[0], tmp_path / "run")
    words = f"run.dir={directory}", "run.threads=1", "run.updates=1", f"env.options={{'{AIM}': {{fee: 100}}}}"
    checkpoint = int(launch.checkpoints(directory)[-1].stem)
    trainer, found = train(resolve_config(APP, words), checkpoint, changed=["env.options"])
    assert "eval/score" not in found  # Two tasks fail, and a score needs them all.
    assert found[f"eval/return/{AIM}"] <= trainer._evaluator.score_history.best_returns[AIM] < -100


def test_options_go_to_every_task_unless_they_name_one():
    config = settings(
        "env.ids=[Pendulum-v1,CartPole-v1]", "env.options={max_episode_steps: 7, Pendulum-v1: {g: 3}}"
    )
    pendulum, cartpole = (make_env(config.env, name) for name in config.env.tasks)
    assert (pendulum.unwrapped.g, pendulum.spec.max_episode_steps, cartpole.spec.max_episode_steps) == (
        3,
        7,
        7,
    )


def test_the_control_suite_repeats_actions_and_flattens_states():
    name = "dm_control/cartpole-swingup-v0"
    config = settings(f"env.id={name}", f"env.action_repeat={{{name}: 4}}")
    with make_env(config.env, name) as ours, gymnasium.make(name) as theirs:
        ours.reset(seed=3), theirs.reset(seed=3)
        observation, reward, *_ = ours.step(np.float32([0.5]))
        steps = [theirs.step(np.float32([0.5])) for _ in range(4)]
    assert reward == sum(step[1] for step in steps) and describe_task(config.env, name).observation_shape == (
        5,
    )
    assert_array_equal(observation, np.concatenate(list(steps[-1][0].values())))


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("model.context=9", "model.window=9"),
        ("model.heads=3", "model.heads=3"),
        ("model.task_embedding=channels", "model.task_channels"),
        ("env.ids=[Acrobot-v1,Acrobot-v1]", "twice"),
        ("env.ids=[Acrobot-v1];env.id=CartPole-v1", "both set"),
        ("env.ids=[]", "env.ids"),
        ("env.id=Acrobat-v1", "Did you mean Acrobot-v1"),
        (f"env.id={PAIRS}", "MultiDiscrete"),
        ("env.options={CartPole-v1: {wind: 3}}", "env.options"),
        ("env.options={CartPole-v0: {g: 3}}", "env.options names CartPole-v0"),
        ("env.options={CartPole-v1: 3}", "must give CartPole-v1 keywords"),
        ("tasks.batches={Pong: 3}", "tasks.batches names Pong"),
        ("loss.value={CartPole-v1: 1}", "loss.value needs one value, or one for each of"),
        ("loss.value=-1", "loss.value=-1: a loss's weight is a number of 0 or more"),
        ("replay.capacity=50", "replay.capacity"),
        ("learning.freeze=[encoders,actions,backbone,heads]", "nothing to train"),
        ("model.width=65536;model.layers=1000", "GiB"),
        ("search.simulations=1e6;collect.games=40000", "GiB"),
        ("env.id=ALE/Pong-v5;replay.capacity=2e9", "GiB"),
    ],
)
def test_bad_settings_are_refused_by_name_and_write_nothing(words, named, tmp_path):
    with pytest.raises(UsageError, match=named):
        train(run_settings(f"run.dir={tmp_path}", *words.split(";")))
    assert not list(tmp_path.iterdir())
