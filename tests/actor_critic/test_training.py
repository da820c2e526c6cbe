"""Whole runs, on real ranks."""

import shutil

import numpy as np
import pytest
import torch

from hpcrl.actor_critic.envs import make_envs
from hpcrl.actor_critic.model import starting_model
from hpcrl.nn.distributed import all_reduce_mean
from hpcrl.rl.learning.normaliser import Normaliser
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.on_policy.rollouts import RolloutCollector
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.actor_critic import helpers
from tests.actor_critic.helpers import COUNTER, configure, update

CONSOLE = "env.id=tests.tasks:Console-v0"
SMALL = "actor.games=8", "actor.rollout=5", "eval.episodes=4", "run.threads=1", "run.device=cpu"


def train(directory, *settings, ranks=1):
    """Return the last checkpoint."""
    if ranks == 1:
        helpers.train(directory, *SMALL, *settings)
    else:
        launch.run("hpcrl.actor_critic", f"run.dir={directory}", *SMALL, *settings, ranks=ranks)
    return storage.read(launch.checkpoints(directory)[-1])


def weights(checkpoint):
    arrays = checkpoint["roles"]["trainer"]["0"]["model"]["weights"]
    return np.concatenate([array.ravel() for array in arrays.values()])


def plain_loop(config, actors):
    """Return one learner after all updates, each from a rollout of every actor, and the steps that it had."""
    model, settings, steps = starting_model(config, None), config.learning, 0
    learner, policy, spaces = Learner(model, settings, compiled=False), Policy.of(model), model.spaces
    normaliser = Normaliser(learner.training.normalisation, spaces.parts, None, is_pretrained=False)
    streams = (seeds.stream(0, "actor", index, 0, "") for index in range(actors))
    collectors = [
        RolloutCollector(make_envs(config.env, spaces, 8), policy, 5, stream, discount=settings.discount)
        for stream in streams
    ]
    for number in range(config.run.updates):
        rollouts = [finish(collector.collect(number, number))[0] for collector in collectors]
        for rollout in rollouts:
            steps += rollout.valid.sum()
            normaliser.add_rewards(rollout.return_moments)
            normaliser.add_observations([np.concatenate(rollout.observations[:-1])])
        normaliser.scale_rewards()
        normaliser.standardise()
        update(learner, rollouts, progress=number / config.run.updates)
        policy.inference.load(learner.training.arrays())
    return learner, steps


def assert_like_a_plain_loop(checkpoint, settings, actors):
    """Without lag, nothing depends on timing."""
    one, steps = plain_loop(configure(*SMALL, *settings), actors)
    state = checkpoint["roles"]["trainer"]["0"]
    assert checkpoint["counters"]["steps"] == steps
    torch.testing.assert_close(
        Model.from_tree(state["model"]).arrays, one.training.arrays(), rtol=1e-4, atol=1e-5
    )
    moments = state["optimiser"]["mean"], one.training.state()["mean"]
    torch.testing.assert_close(*moments, rtol=0, atol=1e-5)  # Adam's steps alone could hide a wrong scale.
    assert max(abs(mean).max() for mean in moments[0].values()) > 0.1


WITHOUT_LAG = "run.updates=8", "actor.max_lag=0", "learning.adam_epsilon=1", "learning.method=vtrace"


@pytest.mark.parametrize(
    "task",
    [["env.id=CartPole-v1"], pytest.param([CONSOLE, "model.memory=gru"], marks=pytest.mark.slow)],
    ids=["compiled", "memory"],
)
def test_two_trainers_equal_one_with_twice_the_batch(tmp_path, task):
    settings = *task, *WITHOUT_LAG
    assert_like_a_plain_loop(train(tmp_path, *settings, "trainer.count=2", ranks=2), settings, actors=2)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_served_actors_collect_what_they_would_alone(tmp_path, memory):
    settings = CONSOLE, f"model.memory={memory}", *WITHOUT_LAG
    checkpoint = train(tmp_path, *settings, "trainer.count=1", "run.inference=served", ranks=5)
    roles = status(tmp_path)["roles"]
    assert [len(roles[role]["ranks"]) for role in ("inference", "actor")] == [1, 3]  # The trainer acts too.
    assert_like_a_plain_loop(checkpoint, settings, actors=3)


@pytest.mark.slow
def test_slow_averaging_trainers_keep_their_optimisers_and_hold_the_actors_back(tmp_path):
    slow = "learning.method=tests.actor_critic.helpers:slow_method", "actor.refresh=2", "actor.max_lag=3"
    averaging = "trainer.count=2", "trainer.combine=average", "trainer.average_every=3"
    checkpoint = train(tmp_path, "env.id=CartPole-v1", "run.updates=14", *slow, *averaging, ranks=2)
    first, second = (
        state["optimiser"]["mean"]["heads.weight"] for state in checkpoint["roles"]["trainer"].values()
    )
    assert not np.allclose(first, second) and checkpoint["counters"]["steps"] > 14 * 8 * 5
    assert 1 <= launch.metrics(tmp_path)[-1]["largest_lag"] <= 3


def test_a_short_run_has_a_curve_by_steps_and_eval_compares_runs(tmp_path):
    """Every episode pays 5 for each of its 7 steps, so all scores tie, and the newest weights are kept."""
    task = f"env.id={COUNTER}", "env.options={length: 7}", "learning.rate=0.01", "learning.final_rate_share=1"
    train(tmp_path, *task, "run.steps=1000", "eval.every_steps=200", "run.log_steps=100")
    rows = launch.metrics(tmp_path)
    curve = [row for row in rows if "eval/score" in row]
    assert [row["eval/steps"] // 200 for row in curve] == [1, 2, 3, 4, 5]
    assert {row["eval/score"] for row in curve} == {35} and len(rows) >= 10
    assert [row["learning_rate"] for row in curve] == pytest.approx([0.01] * 5)
    assert read_model(tmp_path).model["steps"] == rows[-1]["steps"]

    summary = launch.last_json(
        launch.run("hpcrl.actor_critic", "eval", tmp_path, tmp_path, "eval.episodes=4")
    )
    assert [summary[name] for name in ("score", "low", "high", "episodes")] == [35, None, None, 8]
    assert [run["mean_length"] for run in summary["runs"]] == [7, 7]


@pytest.mark.mpi
@pytest.mark.slow
def test_averaging_gives_every_rank_the_mean(world):
    own = [1.0, 2.0, 6.0, *[3.0] * world.size][world.rank] if world.size > 2 else 2.0 + 2 * world.rank
    tensors = [own * torch.arange(6.0).view(2, 3), torch.tensor(-own)]
    finish(all_reduce_mean(world, tensors))
    torch.testing.assert_close(tensors, [3 * torch.arange(6.0).view(2, 3), torch.tensor(-3.0)])


@pytest.mark.parametrize(
    "method",
    [
        "learning.method=vtrace",
        pytest.param("model.memory=gru", marks=pytest.mark.slow),
        pytest.param("model.name=dense model.width=8", marks=pytest.mark.slow),
    ],
)
def test_one_process_resumes_the_strategy_game_exactly(tmp_path, method):
    settings = (
        *method.split(),
        "run.updates=10",
        "trainer.rollouts=2",
        "actor.refresh=3",
        "eval.last_seconds=0",
    )
    whole = train(tmp_path / "whole", *settings, "run.checkpoint_minutes=1e-9", "run.keep_checkpoints=13")
    shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    for path in launch.checkpoints(tmp_path / "cut")[1:]:
        path.unlink()
    middle = storage.read(launch.checkpoints(tmp_path / "cut")[0])
    assert 0 < middle["counters"]["updates"] < 8 and not np.array_equal(weights(middle), weights(whole))
    np.testing.assert_array_equal(
        weights(train(tmp_path / "cut", "run.checkpoint_minutes=5")), weights(whole)
    )
