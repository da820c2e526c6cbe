"""SAC's and PPO's updates against Stable-Baselines3's, on equal weights, batches and noise."""

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutBufferSamples

from hpcrl.rl.learning.ppo import gae
from hpcrl.robot.learning import ppo, sac
from hpcrl.robot.learning.networks import Backend, Parameters, ResidualMlp
from tests.robot.tasks import POINT, configured

INPUTS, ACTIONS, BATCH = 9, 3, 64
BACKENDS = pytest.mark.parametrize("torch_device", [None, "cpu"], ids=["numpy", "the GPU's code"])


def peer(algorithm, **options):
    torch.set_num_threads(1)
    env = gymnasium.wrappers.FlattenObservation(gymnasium.make(POINT, size=ACTIONS))
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", batch_size=BATCH, **options)
    model.set_logger(Logger(None, []))
    return model


def joined(*linears):
    return np.vstack([torch.column_stack([layer.weight, layer.bias]).detach().numpy() for layer in linears])


def layers(name, *members):
    linears = [[part for part in member if isinstance(part, torch.nn.Linear)] for member in members]
    return {
        f"{name}.{n}": np.stack([joined(one) for one in layer])
        for n, layer in enumerate(zip(*linears, strict=True))
    }


def sac_weights(model):
    actor = model.actor
    last = {
        "policy.2": joined(actor.mu, actor.log_std)[None],
        "log_alpha": model.log_ent_coef.detach().numpy(),
    }
    return layers("policy", actor.latent_pi) | last | layers("critics", *model.critic.q_networks)


def ppo_weights(model):
    policy, hidden = model.policy, model.policy.mlp_extractor
    return (
        layers("policy", [*hidden.policy_net, policy.action_net])
        | layers("value", [*hidden.value_net, policy.value_net])
        | {"log_std": policy.log_std.detach().numpy()[:, None]}
    )


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-5, err_msg=name)


@BACKENDS
def test_sac_updates_match_stable_baselines3(monkeypatch, torch_device):
    """Adam's first step shows only the gradient's signs, so there are three."""
    model, rng = peer(sb3.SAC, buffer_size=10), np.random.default_rng(0)
    with torch.no_grad():
        model.actor.log_std.bias[0] = 2  # So that some rows are clamped.
    settings = configured("algorithm.recipe=reference").with_task_defaults(has_goals=False).sac
    learner, before = sac.Sac(sac_weights(model), settings, Backend(torch_device)), sac_weights(model)
    for _ in range(3):
        now, later = rng.standard_normal((2, BATCH, INPUTS), np.float32)
        actions = rng.uniform(-1, 1, (BATCH, ACTIONS)).astype(np.float32)
        rewards, ended = rng.standard_normal(BATCH, np.float32), (rng.random(BATCH) < 0.3).astype(np.float32)
        noise = rng.standard_normal((2, ACTIONS, BATCH), np.float32)
        noise[:, 0] /= 10  # Where tanh is flat, float32 leaves few digits of its slope.
        draws = iter(torch.tensor(noise).mT)
        samples = ReplayBufferSamples(
            *map(torch.tensor, (now, actions, later, ended[:, None], rewards[:, None]))
        )
        monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, samples=samples, **__: samples)
        monkeypatch.setattr(torch.distributions.normal, "_standard_normal", lambda *_, d=draws, **__: next(d))

        model.train(gradient_steps=1, batch_size=BATCH)
        metrics = learner.update(sac.Batch(now.T, actions.T, rewards, later.T, ended), noise)

        assert_same(learner.weights(), sac_weights(model))
        assert_same(learner.state()["targets"], layers("critics", *model.critic_target.q_networks))
        for ours, theirs in (("critic_loss",) * 2, ("policy_loss", "actor_loss"), ("alpha", "ent_coef")):
            assert metrics[ours] == pytest.approx(model.logger.name_to_value[f"train/{theirs}"], rel=1e-5)
    assert abs(learner.weights()["policy.0"] - before["policy.0"]).max() > 5e-4


@BACKENDS
@pytest.mark.parametrize("longest", [0.5, 100])
def test_ppo_updates_match_stable_baselines3(monkeypatch, torch_device, longest):
    model = peer(sb3.PPO, n_steps=BATCH, n_epochs=1, ent_coef=0.01, max_grad_norm=longest)
    with torch.no_grad():
        model.policy.log_std += torch.tensor([-0.5, 0.1, 0.3])
    settings = configured("ppo.entropy_weight=0.01", f"ppo.max_gradient_norm={longest}").ppo
    learner, rng = ppo.Ppo(ppo_weights(model), settings, Backend(torch_device)), np.random.default_rng(0)
    for _ in range(3):
        observations, actions = (rng.standard_normal((BATCH, n), np.float32) for n in (INPUTS, ACTIONS))
        advantages, returns, drift = rng.standard_normal((3, BATCH), np.float32)
        values = learner.values(observations.T)
        old = learner.log_probs(observations.T, actions.T) + 0.3 * drift
        samples = RolloutBufferSamples(
            *map(torch.tensor, (observations, actions, values, old, advantages, returns))
        )
        monkeypatch.setattr(model.rollout_buffer, "get", lambda _, samples=samples: [samples])

        model.train()
        metrics = learner.update(ppo.Batch(observations.T, actions.T, old, advantages, returns))

        assert_same(learner.weights(), ppo_weights(model))
        for ours, theirs in (("value_loss",) * 2, ("policy_loss", "policy_gradient_loss")):
            assert metrics[ours] == pytest.approx(model.logger.name_to_value[f"train/{theirs}"], abs=1e-5)
        assert 0.1 < metrics["clipped_share"] < 0.5 and 0.5 < metrics["gradient_norm"] < 100


def test_advantages_match_stable_baselines3_at_both_kinds_of_ending():
    rng, shape = np.random.default_rng(0), (BATCH, 1)
    rewards, values, finals = rng.standard_normal((3, *shape), np.float32)
    terminated, truncated = rng.random((2, *shape)) < 0.15
    ended = terminated | truncated
    next_values = np.where(ended, finals, np.vstack([values[1:], finals[-1:]]))
    buffer = peer(sb3.PPO, n_steps=BATCH).rollout_buffer
    buffer.rewards[:] = rewards + 0.99 * finals * (truncated & ~terminated)  # As its collection does.
    buffer.values[:], buffer.episode_starts[1:] = values, ended[:-1]
    buffer.compute_returns_and_advantage(torch.tensor(finals[-1]), ended[-1])

    ours = gae(rewards, values, next_values, terminated, truncated, discount=0.99, lam=0.95)

    np.testing.assert_allclose(ours, buffer.advantages, atol=1e-5)


def test_a_worked_sample_and_its_target():
    sample = sac.squashed_sample(np, np.zeros((2, 1)), np.full((1, 1), 0.5))
    assert (sample.actions.item(), sample.log_probs.item()) == pytest.approx((0.46212, -0.80371), abs=1e-5)
    target = sac.soft_targets(-1, 0, -5, sample.log_probs.item(), alpha=0.2, discount=0.99)
    assert target == pytest.approx(-5.7909, abs=1e-4)


def test_worked_advantages():
    rewards, values, next_values = np.array([[-1, -1, 0], [-2, -1, -0.5], [-1, -0.5, 77]])
    ends = np.array([False, False, True])
    found = gae(rewards, values, next_values, ends, np.zeros(3, bool), discount=0.99, lam=0.95)
    assert found == pytest.approx([-0.01328, -0.02475, 0.5], abs=1e-5)


def test_ppo_starts_orthogonal_with_its_gains():
    weights = ppo.initial_weights(5, 2, [8, 8], np.random.default_rng(0))
    for name, gain in (("policy.0", 2**0.5), ("value.1", 2**0.5), ("policy.2", 0.01), ("value.2", 1)):
        assert np.linalg.svdvals(weights[name][0, :, :-1]) == pytest.approx(gain, rel=1e-5)
        assert not weights[name][0, :, -1].any()


@pytest.mark.parametrize("method", [sac, ppo])
def test_a_restored_learner_goes_on_as_the_saved_one_does(method):
    config, rng = configured().with_task_defaults(has_goals=True), np.random.default_rng(0)
    now, later = rng.standard_normal((2, INPUTS, BATCH), np.float32)
    noise, (first, second, third) = rng.standard_normal((2, ACTIONS, BATCH)), rng.random((3, BATCH))
    kind, settings, arguments = {
        sac: (sac.Sac, config.sac, (sac.Batch(now, noise[0], first, later, second < 0.2), noise)),
        ppo: (ppo.Ppo, config.ppo, (ppo.Batch(now, noise[0], first - 4, second, third),)),
    }[method]
    saved = kind(method.initial_weights(INPUTS, ACTIONS, [8], rng), settings, Backend())
    saved.update(*arguments)
    restored = kind(saved.weights(), settings, Backend())
    restored.restore(saved.state())

    assert [restored.update(*arguments) for _ in range(2)] == [saved.update(*arguments) for _ in range(2)]


@BACKENDS
def test_the_residual_critics_gradients_are_autograds(torch_device):
    rng, backend = np.random.default_rng(0), Backend(torch_device)
    weights = sac.initial_weights(INPUTS, ACTIONS, [8], rng, residual_width=6)
    parameters = Parameters(backend, {name: array for name, array in weights.items() if "critics" in name})
    inputs, upstream = (
        rng.standard_normal((INPUTS + ACTIONS, 5), np.float32),
        rng.random((2, 1, 5), np.float32),
    )
    network = ResidualMlp(parameters, "critics")
    outputs = network.forward(backend.array(inputs[:INPUTS]), backend.array(inputs[INPUTS:]))
    network.backward(backend.array(upstream))
    action_grad = network.input_grad(backend.array(upstream), ACTIONS)

    own = [torch.tensor(weights[f"critics.{n}"], requires_grad=True) for n in range(4)]
    rows = torch.tensor(inputs.T, requires_grad=True)

    def linear(n, x):
        return x @ own[n][:, :, :-1].mT + own[n][:, None, :, -1]

    def norm(x):
        return torch.nn.functional.rms_norm(x, [6], eps=1e-6)

    features = linear(0, rows)
    expected = linear(3, norm(features + linear(2, linear(1, norm(features)).relu()))).mT
    expected.backward(torch.tensor(upstream))
    found = [outputs, action_grad, *(parameters.gradients[f"critics.{n}"] for n in range(4))]
    for ours, theirs in zip(found, [expected, rows.grad.T[INPUTS:], *(w.grad for w in own)], strict=True):
        np.testing.assert_allclose(backend.to_numpy(ours), theirs.detach(), atol=1e-5)
