"""Whole runs, on real ranks."""

import shutil

import numpy as np
import pytest
import torch
from hpcrl.actor_critic.learning.learner import Learner
from hpcrl.actor_critic.learning.normaliser import Normaliser
from hpcrl.actor_critic.roles.protocol import ActorAssignment
from hpcrl.actor_critic.rollouts import RolloutCollector

from hpcrl.actor_critic.app import plan
from hpcrl.actor_critic.envs import make_envs, spaces_of
from hpcrl.nn.distributed import all_reduce_mean
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.actor_critic.helpers import COUNTER, configure, new_model

SMALL = "actor.games=8", "actor.rollout=5", "eval.episodes=4", "run.threads=1", "run.device=cpu"


def train(directory, *settings, ranks=1):
    """Return the last checkpoint."""
    launch.run("hpcrl.actor_critic", f"run.dir={directory}", *SMALL, *settings, ranks=ranks)
    return storage.read(launch.checkpoints(directory)[-1])


def weights(checkpoint):
    arrays = checkpoint["roles"]["trainer"]["0"]["model"]["weights"]
    return np.concatenate([array.ravel() for array in arrays.values()])


def test_two_trainers_equal_one_with_twice_the_batch(tmp_path):
    """The one is a plain loop over the same environments. Without lag, nothing depends on timing."""
    settings = "env.id=CartPole-v1", "run.updates=8", "actor.max_lag=0", "learning.adam_epsilon=1"
    settings += ("learning.method=vtrace",)
    two = train(tmp_path, *settings, "trainer.count=2", ranks=2)

    config = configure(*SMALL, *settings)
    torch.manual_seed(int(seeds.stream(0, "weights").integers(2**63)))
    model = new_model("auto", spaces_of(config.env), value_trunk=False)
    model.network.value.weight.data.zero_()
    one, normaliser, steps = Learner(model, config), Normaliser(model), 0
    streams = [seeds.stream(0, "actor", index, 0, "") for index in range(2)]
    collectors = [
        RolloutCollector(make_envs(config.env, 8), model.inference, config.actor, stream, discount=0.99)
        for stream in streams
    ]
    for update in range(8):
        rollouts = [collector.collect(update, update)[0] for collector in collectors]
        steps += sum(rollout.valid.sum() for rollout in rollouts)
        normaliser.add(rollouts)
        normaliser.apply(config.learning)
        one.add_gradient(rollouts, 1.0)
        one.step(update / 8)

    state = two["roles"]["trainer"]["0"]
    assert two["counters"]["steps"] == steps
    torch.testing.assert_close(state["model"]["weights"], model.weights(), rtol=1e-5, atol=1e-6)
    moments = state["optimiser"]["mean"], one.optimiser.state()["mean"]
    np.testing.assert_allclose(*moments, atol=1e-5)  # Adam's steps alone could hide a wrong scale.
    assert abs(moments[0]).max() > 0.1


def test_slow_averaging_trainers_keep_their_optimisers_and_hold_the_actors_back(tmp_path):
    slow = "learning.method=tests.actor_critic.helpers:slow_vtrace", "actor.refresh=2", "actor.max_lag=3"
    averaging = "trainer.count=2", "trainer.combine=average", "trainer.average_every=3"
    checkpoint = train(tmp_path, "env.id=CartPole-v1", "run.updates=14", *slow, *averaging, ranks=2)
    first, second = (state["optimiser"]["mean"] for state in checkpoint["roles"]["trainer"].values())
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


@pytest.mark.parametrize("method", ["learning.method=vtrace", "model.memory=gru"])
@pytest.mark.slow
def test_one_process_resumes_the_strategy_game_exactly(tmp_path, method):
    settings = method, "run.updates=10", "trainer.rollouts=2", "actor.refresh=3", "eval.last_seconds=0"
    whole = train(tmp_path / "whole", *settings, "run.checkpoint_minutes=1e-9", "run.keep_checkpoints=13")
    shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    for path in launch.checkpoints(tmp_path / "cut")[1:]:
        path.unlink()
    middle = storage.read(launch.checkpoints(tmp_path / "cut")[0])
    assert 0 < middle["counters"]["updates"] < 8 and not np.array_equal(weights(middle), weights(whole))
    np.testing.assert_array_equal(
        weights(train(tmp_path / "cut", "run.checkpoint_minutes=5")), weights(whole)
    )


@pytest.mark.parametrize(
    ("gpus", "setting", "trainers", "actors", "evaluator"),
    [
        ([()], "run.seed=0", [0], [0], 0),
        ([()] * 2, "run.seed=0", [0], [1], 1),
        ([()] * 2, "trainer.count=2", [0, 1], [0, 1], 1),
        ([()] * 6, "run.seed=0", [0, 1], [2, 3, 4], 5),
        ([()] * 6, "trainer.count=4", [0, 1, 2, 3], [0, 1, 2, 3, 4], 5),
        ([()] * 5 + [("a", "b")] * 3, "run.seed=0", [5, 6], [7, 0, 1, 2, 3], 4),
    ],
)
def test_the_plan(gpus, setting, trainers, actors, evaluator):
    planned = plan(configure(setting), [Hardware("host", 1, seen) for seen in gpus])
    assert planned.pop("inference", None) == ([] if len(actors) < 2 * len(trainers) else None)
    assert planned == {"trainer": trainers, "actor": actors, "evaluator": [evaluator]}


def test_more_trainers_than_ranks_are_refused():
    with pytest.raises(UsageError, match="mpiexec -n 2"):
        plan(configure("trainer.count=2"), [Hardware("host", 1)])


@pytest.mark.parametrize(
    "setting", ["actor.games=8", "trainer.rollouts=1", "trainer.rollouts=5", "run.seed=0"]
)
def test_unevenly_assigned_actors_send_every_rollout_that_their_trainers_wait_for(setting):
    assignment = ActorAssignment(configure(setting), trainers=3, actors=7)
    assert sum(map(assignment.share_of, range(3))) == pytest.approx(1)
    for trainer in range(3):
        actors = [actor for actor in range(7) if assignment.trainer_of(actor) == trainer]
        sent = [
            assignment.first_number(actor, 11) + turn * len(actors) for actor in actors for turn in range(4)
        ]
        every = [number for update in range(25_000) for number in assignment.batch(trainer, update)]
        assert every == list(range(len(every)))
        assert sorted(sent) == every[11 * len(assignment.batch(trainer, 0)) :][: len(sent)]


@pytest.mark.parametrize("ranks", [1, 2, 5, 8, 43, 400])
def test_the_default_batch_follows_the_updates_and_not_the_ranks(ranks):
    roles = plan(configure(), [Hardware("host", 1)] * ranks)
    assignment = ActorAssignment(configure(), len(roles["trainer"]), len(roles["actor"]))
    for update, games in (0, 32), (10_000, 64), (250_000, 320):
        rollouts = sum(len(assignment.batch(trainer, update)) for trainer in range(assignment.trainers))
        assert rollouts * assignment.games == pytest.approx(games, rel=0.1)
