"""PPO on the on-policy learner: against Stable-Baselines3's, and with each kind of action and network."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box

import hpcrl
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.robot.export import export
from hpcrl.robot.model import starting_model
from hpcrl.robot.roles.ppo import learning_settings, round_plan
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.robot.models import assert_exports_its_actions, score
from tests.robot.peers import ACTIONS, BATCH, INPUTS, assert_same, named, peer
from tests.robot.tasks import AIM, configured, train

PPO = "algorithm.name=ppo", "ppo.rate=3e-3", "ppo.epochs=4"


def weights_of(model):
    policy, trunks = model.policy, model.policy.mlp_extractor
    weights = named("trunk.parts.0", trunks.policy_net) | named("value_trunk.parts.0", trunks.value_net)
    weights |= named("policy", policy.action_net) | named("value", policy.value_net)
    return weights | {"log_std": policy.log_std.detach().numpy().copy()}


@pytest.mark.parametrize(("compiled", "longest"), [(True, 0.5), (True, 100), (False, 0.5)])
def test_a_round_matches_stable_baselines3(compiled, longest):
    """One minibatch is the whole round, so the order of its steps makes no difference."""
    options = {"n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.01, "max_grad_norm": longest}
    theirs, rng = peer(sb3.PPO, n_steps=BATCH, **options), np.random.default_rng(0)
    config = configured(
        *PPO, "algorithm.recipe=reference", "ppo.entropy_weight=0.01", f"ppo.max_gradient_norm={longest}"
    )
    model = starting_model(config, Spaces(Box(-1, 1, (INPUTS,)), Box(-1, 1, (ACTIONS,))), None, None)
    model = replace(model, weights=weights_of(theirs))
    learner = Learner(model, learning_settings(config), compiled=compiled, by_minibatch=True)
    seen, rewards = (rng.standard_normal(shape, np.float32) for shape in ((BATCH + 1, 1, INPUTS), (BATCH, 1)))
    ended = rng.random((BATCH, 1)) < 0.15
    with torch.no_grad():
        actions, values, log_probs = theirs.policy(torch.tensor(seen[:, 0]))
    for t in range(BATCH):
        begins = ended[t - 1] & (t > 0)
        theirs.rollout_buffer.add(seen[t], actions[t].numpy(), rewards[t], begins, values[t], log_probs[t])
    theirs.rollout_buffer.compute_returns_and_advantage(values[-1], ended[-1])
    steps = actions[:-1, None].numpy(), log_probs[:-1, None].numpy(), rewards, ended, np.ones_like(ended)

    theirs.train()
    for metrics in learner.gradients([Rollout(0, 0, seen, *steps)], 1.0, 1, lambda: rng):  # noqa: B007
        learner.step(0.5)

    assert_same(learner.training.arrays(), weights_of(theirs))
    assert metrics["clipped_share"] > 0.05


@pytest.mark.parametrize(
    ("words", "collectors", "expected"),
    [
        ([], 1, (2048, 1)),
        ([], 3, (683, 3)),
        (["ppo.steps=64"], 4, (32, 2)),
        (["ppo.steps=20", "collector.envs=2"], 4, (10, 1)),
        (["trainer.count=2", "collector.envs=4"], 5, (128, 2)),
        (["model.memory=gru", "collector.envs=8"], 1, (32, 8)),
        (["ppo.rollout=5", "ppo.steps=64"], 4, (5, None)),
    ],
)
def test_a_round_has_as_many_steps_on_any_number_of_ranks(words, collectors, expected):
    assert round_plan(configured(*PPO, *words), collectors) == expected


@pytest.mark.slow
def test_two_trainers_learn_from_served_collectors_without_torch(tmp_path, capsys):
    """The best constant action scores -1. Every other step of a rollout begins an episode."""
    words = (
        f"env.id={AIM}",
        *PPO,
        "ppo.steps=512",
        "collector.envs=2",
        "observation.frames=2",
        "run.steps=4096",
    )
    words += "trainer.count=2", "run.inference=served", "run.threads=1", f"run.dir={tmp_path / 'run'}"
    result = launch.run("hpcrl.robot", *words, ranks=4, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "served by 2" in result.stderr and "numba" in imported and "torch" not in imported
    assert score(tmp_path / "run", capsys)["score"] > -0.25
    assert_exports_its_actions(tmp_path / "run", tmp_path)
    after, rounds = status(tmp_path / "run"), 4096 // 256
    assert (after["steps"], after["updates"]) == (4096, rounds * 4 * 512 // 64)


def test_a_budget_of_updates_ends_a_round_midway(tmp_path):
    train(tmp_path, f"env.id={AIM}", *PPO, "ppo.steps=256", "run.updates=21")
    assert (status(tmp_path)["steps"], status(tmp_path)["updates"]) == (256, 21)


def test_mixed_actions_are_learnt_and_exported_with_their_masks(tmp_path, capsys):
    """The task raises at a forbidden action. The best score is 40, and chance's about 21."""
    run = train(tmp_path / "run", "env.id=tests.tasks:Console-v0", *PPO, "ppo.steps=128", "run.steps=1800")
    assert score(run, capsys, **{"eval.episodes": 10})["score"] > 35
    export(str(run), str(tmp_path / "policy.onnx"), {})
    mask = np.array([[1, 1, 0, 1, 1, 1, 1, 0, 1]] * 2, np.bool_)
    inputs = {"observations": np.eye(2, dtype=np.float32), "action_mask": mask}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert actions[:, [0, 2, 3, 4]].tolist() == [[1, 0, 0, 1], [2, 1, 1, 1]]
    with pytest.raises(RuntimeError, match="not allowed"):
        train(tmp_path / "control", "env.id=tests.tasks:Console-v0", *PPO, "env.masks=false")


@pytest.mark.parametrize(
    ("words", "weight"),
    [
        (["env.id=tests.tasks:Recall-v0", "model.memory=gru"], "memory.from_memory.weight"),
        (["env.id=tests.tasks:PictureAndVector-v0"], "trunk.parts.1.1.weight"),
        (["env.id=CartPole-v1", "model.name=tests.robot.test_ppo:Linear"], "own.layer.weight"),
    ],
)
def test_other_networks_train_resume_and_act(words, weight, tmp_path):
    for steps in (200, 400):
        train(
            tmp_path,
            *PPO,
            *words,
            "ppo.steps=256",
            "ppo.epochs=1",
            "eval.selection_episodes=1",
            f"run.steps={steps}",
        )
    agent = hpcrl.load(tmp_path)
    env = agent.make_env()
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))
    before, after = (read_model(path).model["weights"][weight] for path in launch.checkpoints(tmp_path))
    assert (before != after).any()


class Linear(torch.nn.Module):
    def __init__(self, observations, actions):
        super().__init__()
        self.layer = torch.nn.Linear(observations.shape[0], actions.n + 1)

    def forward(self, observations):
        outputs = self.layer(observations)
        return outputs[:, 1:], outputs[:, 0]
