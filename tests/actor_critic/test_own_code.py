"""The three examples, trained together by import path, then loaded, scored and exported."""

import importlib
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import hpcrl
from hpcrl.actor_critic import commands
from hpcrl.actor_critic.envs import spaces_of
from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.runtime import imports, seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model, write_best
from tests import launch
from tests.actor_critic.helpers import CATCH, configure, new_model

TOWERS = "examples.actor_critic.two_towers"
OWN_MODEL = f"model.name={TOWERS}:TwoTowers"
OWN_METHOD = "learning.method=examples.actor_critic.clipped:one_step_clipped"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catch")
    recipe = "actor.games=16", "learning.rate=0.01", "learning.entropy_weight=0.1", "run.updates=200"
    launch.run(
        "hpcrl.actor_critic", f"run.dir={directory}", f"env.id={CATCH}", OWN_MODEL, OWN_METHOD, *recipe
    )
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
    assert "clipped_share" in last and "policy_tower.0.weight" in best["weights"]
    assert last["eval/version"] == 200 and best["score"] == last["eval/best"] >= last["eval/win_rate"] > 0.8
    config = configure(f"env.id={CATCH}", OWN_MODEL)
    torch.manual_seed(0)
    untrained = new_model(config.model.name, spaces_of(config.env))
    write_best(tmp_path / "best.h5", "actor_critic", config, untrained.tree())
    assert (
        np.mean(outcomes(hpcrl.load(run), range(100)))
        > 0.6
        > 0
        > np.mean(outcomes(hpcrl.load(tmp_path), range(100)))
    )


def test_eval_on_two_ranks_scores_the_same_episodes_as_a_plain_loop(tmp_path):
    config = configure(f"env.id={CATCH}", OWN_MODEL)
    torch.manual_seed(0)  # Untrained, so that the results differ from seed to seed.
    model = new_model(config.model.name, spaces_of(config.env))
    write_best(tmp_path / "best.h5", "actor_critic", config, model.tree())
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
    for use in lambda: hpcrl.load(file), lambda: commands.export(str(file), str(tmp_path / "out.onnx"), {}):
        with pytest.raises(UsageError, match=f"add {OWN_MODEL} to the command"):
            use()
    assert TOWERS not in sys.modules


@pytest.mark.parametrize(
    "words",
    [
        (f"env.id={CATCH}", OWN_MODEL),
        ("env.id=CartPole-v1",),
        ("env.id=Strategy-v0",),
        ("model.name=elf_rts",),
        ("env.id=ALE/Pong-v5",),
    ],
)
def test_onnxruntime_agrees_with_the_exported_network(tmp_path, words):
    config = configure(*words)
    model = new_model(config.model.name, spaces_of(config.env))
    write_best(tmp_path / "best.h5", "actor_critic", config, model.tree())
    commands.export(str(tmp_path), str(tmp_path / "out.onnx"), {})
    observations = np.stack([model.spaces.observation.sample() for _ in range(5)])
    found = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(
        ["logits", "values"], {"observations": observations}
    )
    for exported, own in zip(found, model.network(torch.from_numpy(observations)), strict=True):
        np.testing.assert_allclose(exported, own.detach(), rtol=1e-3, atol=1e-5)
