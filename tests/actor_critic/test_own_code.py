"""The three examples, trained together by import path, then loaded, scored and exported."""

import importlib
import sys

import numpy as np
import pytest
import torch

import hpcrl
from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.export import export
from hpcrl.actor_critic.learning import Batch
from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.rl.on_policy.networks.plain import build_network
from hpcrl.runtime import imports, seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.actor_critic.helpers import CATCH, Assembly, save_untrained, train, update

TOWERS = "examples.actor_critic.two_towers"
OWN_MODEL = f"model.name={TOWERS}:TwoTowers"
OWN_METHOD = "learning.method=examples.actor_critic.clipped:one_step_clipped"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catch")
    words = f"env.id={CATCH}", OWN_MODEL, OWN_METHOD, "actor.games=16", "learning.rate=0.01"
    train(directory, *words, "learning.entropy_weight=0.1", "run.updates=200")
    return directory


def outcomes(agent, episode_seeds):
    env, found = agent.make_env(), []
    for seed in episode_seeds:
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, over, _, _ = env.step(agent.act(observation))
        found.append(reward)
    return found


def test_the_examples_learn_and_an_untrained_model_does_not(run, tmp_path):
    last, best = launch.metrics(run)[-1], read_model(run).model
    assert "clipped_share" in last and "own.policy_tower.0.weight" in best["weights"]
    assert last["eval/version"] == 200 and best["score"] == last["eval/best"] >= last["eval/win_rate"] > 0.8
    save_untrained(tmp_path, f"env.id={CATCH}", OWN_MODEL)
    assert (
        np.mean(outcomes(hpcrl.load(run), range(100)))
        > 0.6
        > 0
        > np.mean(outcomes(hpcrl.load(tmp_path), range(100)))
    )


@pytest.mark.slow
def test_eval_on_two_ranks_scores_the_same_episodes_as_a_plain_loop(tmp_path):
    save_untrained(tmp_path, f"env.id={CATCH}", OWN_MODEL)  # So that the results differ from seed to seed.
    words = f"env.id={CATCH}", OWN_MODEL, "eval.episodes=301"
    result = launch.run("hpcrl.actor_critic", "eval", tmp_path, *words, ranks=2)
    first = int(seeds.stream(0, "eval").integers(SEED_LIMIT // 2))
    expected, summary = outcomes(hpcrl.load(tmp_path), range(first, first + 301)), launch.last_json(result)
    assert (summary["wins"], summary["losses"]) == (expected.count(1), expected.count(-1))
    assert -1 < summary["low"] < summary["score"] < summary["high"] < 1


def test_a_model_file_imports_nothing(run, tmp_path, monkeypatch):
    importlib.import_module(TOWERS)
    monkeypatch.delitem(sys.modules, TOWERS)
    monkeypatch.setattr(imports, "_named_by_user", set())
    file = run / "best.h5"
    for use in lambda: hpcrl.load(file), lambda: export(str(file), str(tmp_path / "out.onnx"), {}):
        with pytest.raises(UsageError, match=f"add {OWN_MODEL} to the command"):
            use()
    assert TOWERS not in sys.modules


class Spy(torch.nn.Module):
    """It keeps what it is given, and reads one number of each part of an observation."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.spaces, self.layer = (observation_space, action_space), torch.nn.Linear(2, 2)

    def forward(self, parts):
        self.parts = parts
        outputs = self.layer(torch.stack([parts["vector"][:, 0], parts["picture"][:, 0, 0, 0] / 255], 1))
        return outputs[:, :1], outputs[:, 1]


def test_a_network_of_ones_own_gets_a_dictionary_of_parts_and_a_gaussian_around_its_outputs():
    task = "env.id=tests.tasks:PictureAndVector-v0", "env.options={continuous: true}"
    assembly = Assembly(*task, f"model.name={__name__}:Spy", "actor.games=2", "actor.rollout=3")
    (rollout, _), learner = assembly.collect(), assembly.new_learner()
    update(learner, [rollout])

    spy = learner.training.network.own
    assert {name: (box.shape, box.dtype) for name, box in spy.spaces[0].items()} == {
        "vector": ((2,), np.float32),
        "picture": ((32, 32, 3), np.uint8),
    }
    assert spy.parts["picture"].amax((1, 2, 3)).tolist() == [255] * 8
    assert spy.parts["vector"][:, 0].abs().tolist() == [1] * 8
    assert learner.training.arrays()["log_std"] != assembly.model.weights["log_std"]


CALLS = []


def keep_arguments(network, batch, settings):
    CALLS.append((network, batch, settings))
    return network(batch.observations[0])[1].sum(), {}


def test_a_method_of_ones_own_is_given_what_the_batch_documents():
    words = "env.id=tests.tasks:Shop-v0", "env.masks=true", "actor.games=2", "actor.rollout=12", OWN_MODEL
    own = f"learning.method={__name__}:keep_arguments", "learning.reward_scale=2", "learning.discount=0.5"
    assembly = Assembly(*words, *own)
    update(assembly.new_learner(), [assembly.collect()[0]])

    network, batch, settings = CALLS.pop()
    assert type(network).__name__ == "TwoTowers" and isinstance(settings, LearningSettings)
    assert isinstance(batch, Batch) and batch.observations.shape == (13, 2, 1)
    assert batch.valid.T.tolist() == [[True] * 10 + [False, True]] * 2
    assert batch.discounts.T.tolist() == [[0.5] * 9 + [0, 0.5, 0.5]] * 2
    assert batch.actions.dtype == torch.int64 and (batch.rewards == 2 * batch.actions * batch.valid).all()
    before = build_network(assembly.model, torch.device("cpu"))
    logits = before(batch.observations[:-1].flatten(0, 1))[0].view(12, 2, 5)
    policy = torch.distributions.Categorical(probs=logits.exp() * batch.masks)
    torch.testing.assert_close(batch.behaviour, policy.log_prob(batch.actions).exp())
