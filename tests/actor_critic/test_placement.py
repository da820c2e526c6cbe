"""The ranks of each role, and the rollouts of each batch."""

from types import SimpleNamespace

import pytest

from hpcrl.actor_critic.app import plan
from hpcrl.actor_critic.roles import set_up
from hpcrl.rl.on_policy.roles.protocol import ActorAssignment
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.errors import UsageError
from tests.actor_critic import helpers


def configure(*words):
    return helpers.configure("env.id=CartPole-v1", *words)


def assign(config, trainers, actors):
    new_job = SimpleNamespace(saved=lambda role: [], threads=1)
    return ActorAssignment(set_up(new_job, config), trainers, actors)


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
    assignment = assign(configure(setting), trainers=3, actors=7)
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
    assignment = assign(configure(), len(roles["trainer"]), len(roles["actor"]))
    for update, games in (0, 32), (10_000, 64), (250_000, 320):
        rollouts = sum(len(assignment.batch(trainer, update)) for trainer in range(assignment.trainers))
        assert rollouts * assignment.games == pytest.approx(games, rel=0.1)
