"""SAC's updates: against Stable-Baselines3's, and the compiled ones against autograd's."""

from dataclasses import replace

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box
from scipy import stats
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from hpcrl.envs.spaces import Spaces
from hpcrl.robot.learning.compiled import CompiledLearner
from hpcrl.robot.learning.plain import TorchLearner, squashed_sample
from hpcrl.robot.learning.sac import Batches, Constants
from hpcrl.robot.networks.architecture import Architecture, new_model
from hpcrl.robot.networks.plain import CPU, torch_acting
from hpcrl.robot.networks.policy import SquashedPolicy
from tests.robot.peers import ACTIONS, BATCH, INPUTS, assert_same, named, peer
from tests.robot.tasks import resolved

SPACES = Spaces(Box(-1, 1, (INPUTS,)), Box(-1, 1, (ACTIONS,)))
LEARNERS = [CompiledLearner, lambda model, constants: TorchLearner(model, constants, CPU)]


def model_of(hidden, **sizes):
    return new_model(SPACES, Architecture(["dense"], hidden, **sizes), 0, alpha=0.3, standardises=False)


def random_batches(rng, updates, size, privileged=0):
    """Return batches, and their noise."""
    now, later = rng.standard_normal((2, updates, size, INPUTS), np.float32)
    actions = rng.uniform(-1, 1, (updates, size, ACTIONS)).astype(np.float32)
    rewards, ended = rng.standard_normal((updates, size), np.float32), rng.random((updates, size)) < 0.3
    unseen = rng.standard_normal((updates, size, 2, privileged), np.float32) if privileged else None
    noise = rng.standard_normal((updates, 2, ACTIONS, size), np.float32)
    noise[:, :, 0] /= 10  # Where tanh is flat, float32 leaves few digits of its slope.
    return Batches([now], [later], actions, rewards, ended, unseen), noise


def critics_of(critic):
    return named("critics.0", critic.qf0) | named("critics.1", critic.qf1)


def weights_of(model):
    means, log_std = named("policy.4", model.actor.mu), named("policy.4", model.actor.log_std)
    head = {name: np.concatenate([means[name], log_std[name]]) for name in means}
    alpha = {"log_alpha": model.log_ent_coef.detach().numpy().copy()}
    return named("policy", model.actor.latent_pi) | head | alpha | critics_of(model.critic)


@pytest.mark.parametrize("kind", LEARNERS, ids=["compiled", "torch"])
def test_updates_match_stable_baselines3(monkeypatch, kind):
    """Adam's first step shows only the gradient's signs, so there are three."""
    theirs, rng = peer(sb3.SAC, buffer_size=10), np.random.default_rng(0)
    with torch.no_grad():
        theirs.actor.log_std.bias[0] = 2  # So that some rows are clamped.
    settings = resolved(
        "env.id=Pendulum-v1", "algorithm.recipe=reference", f"sac.target_entropy={-ACTIONS}"
    ).sac
    before = weights_of(theirs)
    learner = kind(replace(model_of(settings.hidden), weights=before), Constants.of(settings))
    for number in range(3):
        batches, noise = random_batches(rng, 1, BATCH)
        (now,), (later,), actions, rewards, ended, _ = batches
        fields = now[0], actions[0], later[0], ended.T.astype(np.float32), rewards.T
        samples, draws = ReplayBufferSamples(*map(torch.tensor, fields)), iter(torch.tensor(noise[0]).mT)
        monkeypatch.setattr(theirs.replay_buffer, "sample", lambda *_, samples=samples, **__: samples)
        monkeypatch.setattr(torch.distributions.normal, "_standard_normal", lambda *_, d=draws, **__: next(d))

        theirs.train(gradient_steps=1, batch_size=BATCH)
        metrics = learner.update(batches, noise, number)

        assert_same(learner.arrays(), weights_of(theirs))
        assert_same(learner.state()["targets"], critics_of(theirs.critic_target))
        for own, other in (("critic_loss",) * 2, ("policy_loss", "actor_loss"), ("alpha", "ent_coef")):
            assert metrics[own] == pytest.approx(theirs.logger.name_to_value[f"train/{other}"], rel=1e-5)
    assert abs(learner.arrays()["policy.0.weight"] - before["policy.0.weight"]).max() > 5e-4


@pytest.mark.parametrize("sizes", [{"residual_width": 7}, {"privileged": 4}])
@pytest.mark.parametrize("order", [1, -1])
def test_each_learner_goes_on_from_the_others_state_as_that_one_does(sizes, order):
    """The batch ends within a block, the policy steps in every other update, and inputs are clipped."""
    rng, constants, model = (
        np.random.default_rng(0),
        Constants(3e-3, 0.9, 0.1, -1.0, 2),
        model_of([13], **sizes),
    )
    for name, array in model.normalisation.items():
        array[:] = 1.5 if name == "0.limit" else rng.uniform(0.5, 1, array.shape)
    first, second = LEARNERS[::order]
    saved = first(model, constants)
    saved.update(*random_batches(rng, 3, 21, sizes.get("privileged", 0)), 0)
    restored = second(model.with_arrays(saved.arrays()), constants)
    restored.restore(saved.state())

    work = *random_batches(rng, 4, 21, sizes.get("privileged", 0)), 3
    assert restored.update(*work) == pytest.approx(saved.update(*work), rel=1e-4)

    assert_same(restored.arrays(), model.with_arrays(saved.arrays()).weights)
    for network, state in saved.state()["optimisers"].items():
        assert state["steps"] == {"critics": 7, "policy": 4}[network]
        assert_same(restored.state()["optimisers"][network]["mean"], state["mean"])


def test_a_worked_sample():
    actions, log_probs = squashed_sample(torch.zeros(1, 2), torch.full((1, 1), 0.5))
    assert (actions.item(), log_probs.item()) == pytest.approx((0.46212, -0.80371), abs=1e-5)


def test_a_collectors_actions_are_the_tanh_of_the_networks_gaussian():
    model, seen = model_of([8]), np.ones((5000, INPUTS), np.float32)
    means, log_std = torch_acting(model, "cpu", None).submit(seen[:1]).result()[0].reshape(2, -1)
    policy = SquashedPolicy(model)
    drawn = np.arctanh(policy.act(seen, None, np.random.default_rng(0)).actions)
    assert stats.kstest(((drawn - means) / np.exp(log_std)).ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(policy.act(seen[:1], None, None).actions[0], np.tanh(means), atol=1e-6)
