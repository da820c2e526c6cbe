"""Whole updates, compiled and by autograd, against each other and against the methods' definitions."""

import dataclasses

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.envs.spaces import Spaces
from hpcrl.rl.on_policy.learning.learner import Learner
from hpcrl.rl.on_policy.learning.plain import SMALL_ROW
from hpcrl.rl.on_policy.learning.returns import Trajectories
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.settings import LearningSettings
from tests.actor_critic import definitions
from tests.actor_critic.definitions import ACTIONS, tensor
from tests.actor_critic.helpers import new_model, random_rollout, update

# No two weights or caps are alike. Adam's epsilon is so large that a step shows the gradient's size.
SETTINGS = LearningSettings(
    rate=0.05,
    adam_epsilon=0.1,
    max_gradient_norm=3,
    discount=0.9,
    entropy_weight=0.3,
    value_weight=0.7,
    epochs=4,
    clip=0.05,
    gae_lambda=0.8,
    rho_cap=1.5,
    trace_cap=0.9,
    ratio_cap=1.8,
    reward_scale=0.5,
)
EITHER_WAY = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "autograd"])
EVERY_METHOD = pytest.mark.parametrize("method", ["ppo", "vtrace", "capped"])


def settings_for(method, **changes):
    return SETTINGS.model_copy(update={"method": method} | changes)


def dense_model(action, inputs=5, **settings):
    model = new_model(Spaces(Box(-3, 3, (inputs,)), action), width=19, **settings)
    model.normalisation["reward_scale"][:], model.normalisation["0.limit"][:] = 3, 2
    return model


def defined_update(model, settings, rollout, share):
    """Return the weights after an update with one minibatch, and each step's statistics."""
    weights = {name: tensor(array).requires_grad_() for name, array in model.weights.items()}
    optimiser = torch.optim.Adam(weights.values(), settings.rate, eps=settings.adam_epsilon)
    valid, size = torch.tensor(rollout.valid), rollout.valid.size

    def measure():
        outputs, values = definitions.dense_network(model, weights, rollout.observations)
        masks = None if rollout.masks is None else rollout.masks.reshape(size, -1)
        log_probs, entropies = definitions.log_probs_and_entropies(
            model.spaces.action,
            outputs[:-1].flatten(0, 1),
            weights.get("log_std", torch.zeros(0)),
            masks,
            rollout.actions.reshape(size, -1),
        )
        return log_probs.view(valid.shape), entropies.view(valid.shape), values

    with torch.no_grad():
        old_log_probs, _, values = measure()
    rewards = rollout.rewards * settings.reward_scale * model.normalisation["reward_scale"]
    steps = Trajectories(rewards, settings.discount * ~rollout.terminated, values.numpy(), rollout.valid)
    ratios = np.exp(old_log_probs.numpy() - rollout.log_probs)
    losses, rows = definitions.losses(settings, steps, ratios, old_log_probs), []
    for _ in range(settings.epochs if settings.method == "ppo" else 1):
        log_probs, entropies, values = measure()
        policy_loss, value_loss = losses(log_probs, values[:-1])
        each = policy_loss - settings.entropy_weight * entropies + settings.value_weight * value_loss
        total = each[valid].mean() if settings.method == "ppo" else each[valid].sum() / valid.shape[1]
        optimiser.zero_grad()
        (share * total).backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), settings.max_gradient_norm)
        optimiser.step()
        terms = {"policy_loss": policy_loss, "entropy": entropies, "value_loss": value_loss}
        rows.append({name: term[valid].mean().item() for name, term in terms.items()})
        rows[-1]["gradient_norm"] = norm.item()
    return {name: weight.detach().numpy() for name, weight in weights.items()}, rows


def assert_same_update(learner, rows, weights, expected_rows):
    for row, expected in zip(rows, expected_rows, strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-5)
    for name, expected in weights.items():
        np.testing.assert_allclose(learner.training.arrays()[name], expected, atol=1e-5, err_msg=name)


@EVERY_METHOD
@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize(("inputs", "value_trunk", "masked"), [(5, True, True), (37, False, False)])
def test_an_update_is_that_of_the_methods_definition(method, kind, inputs, value_trunk, masked):
    """Five inputs get tanh, and 37 get ReLU."""
    model, settings = dense_model(ACTIONS[kind], inputs, value_trunk=value_trunk), settings_for(method)
    rollout = random_rollout(model, 7, 5, np.random.default_rng(0), masked=masked)
    expected = defined_update(model, settings, rollout, 0.5)
    for compiled in True, False:
        learner = Learner(model, settings, compiled=compiled)
        rows = update(learner, [rollout], share=0.5)
        assert_same_update(learner, rows, *expected)
        assert method != "ppo" or rows[0]["clipped_share"] == 0 < rows[-1]["clipped_share"] < 1


@EVERY_METHOD
@pytest.mark.parametrize(("steps", "envs"), [(3, 1), (4, 4), (1, 17), (32, 16), (27, 39)])
def test_a_compiled_update_is_right_at_any_size_of_batch(method, steps, envs):
    """The kernels work in blocks of 16 steps, and in passes of 512."""
    model, settings = dense_model(ACTIONS["nested"]), settings_for(method, epochs=2)
    rollout = random_rollout(model, steps, envs, np.random.default_rng(1))
    learner = Learner(model, settings, compiled=True)
    assert_same_update(learner, update(learner, [rollout]), *defined_update(model, settings, rollout, 1))


def test_large_observations_have_their_bootstrap_worked_out_apart():
    model, settings = dense_model(ACTIONS["nested"], SMALL_ROW // 4), settings_for("vtrace")
    rollout = random_rollout(model, 3, 4, np.random.default_rng(0))
    learner = Learner(model, settings, compiled=False)
    assert_same_update(learner, update(learner, [rollout]), *defined_update(model, settings, rollout, 1))


def test_a_batch_norm_sees_small_observations_once_for_one_step():
    model = new_model(Spaces(Box(0, 1, (2, 4, 4)), Discrete(2), flatten=False), name="elf_rts")
    learner = Learner(model, settings_for("capped"), compiled=False)
    update(learner, [random_rollout(model, 3, 2, np.random.default_rng(0))])
    arrays = learner.training.arrays()
    assert [arrays[name] for name in arrays if name.endswith("num_batches_tracked")] == [1] * 4


@pytest.mark.parametrize("by_minibatch", [False, True])
@pytest.mark.parametrize("minibatches", [3, 50])
def test_both_ways_agree_over_batches_of_several_rollouts_in_minibatches(by_minibatch, minibatches):
    """Of 50 minibatches, some are empty and some have no valid step. One rollout has no masks."""
    model, rng = dense_model(ACTIONS["nested"]), np.random.default_rng(0)
    batches = [[random_rollout(model, 7, 3, rng, masked=m) for m in (True, False)] for _ in range(2)]
    settings = settings_for("ppo", epochs=2, rate=0.05 / minibatches)
    compiled, plain = (Learner(model, settings, compiled=c, by_minibatch=by_minibatch) for c in (True, False))
    for batch in batches:
        rows, expected = (update(learner, batch, minibatches, progress=0.5) for learner in (compiled, plain))
        assert len(rows) == 2 * minibatches
        assert_same_update(compiled, rows, plain.training.arrays(), expected)


@EITHER_WAY
def test_an_epoch_takes_every_step_once(compiled):
    """At a rate of 0, the mean over equal minibatches is the whole batch's."""
    model = dense_model(ACTIONS["nested"])
    rollout = random_rollout(model, 8, 5, np.random.default_rng(0))
    rollout = dataclasses.replace(rollout, valid=np.ones_like(rollout.valid))
    learner = Learner(model, settings_for("ppo", rate=0, epochs=1), compiled=compiled)
    (whole,), parts = update(learner, [rollout]), update(learner, [rollout], 4)
    for name in "policy_loss", "entropy", "value_loss":
        assert np.mean([part[name] for part in parts]) == pytest.approx(whole[name], rel=1e-4)
        assert len({part[name] for part in parts}) == 4


@EITHER_WAY
def test_the_worked_loss(compiled):
    """The value is 2 and its target 0. The action has probability 1/4 and is on policy."""
    model = dense_model(Discrete(2), value_trunk=False)
    model.weights["heads.weight"][:], model.weights["heads.bias"][:] = 0, [np.log(0.25), np.log(0.75), 2]
    zero, true = np.zeros((1, 1), np.float32), np.ones((1, 1), np.bool_)
    steps = np.zeros((2, 1, 5), np.float32), zero[None], np.log(zero + 0.25), zero, true, true
    (found,) = update(Learner(model, settings_for("vtrace"), compiled=compiled), [Rollout(0, 0, *steps)])
    terms = [found[name] for name in ("policy_loss", "entropy", "value_loss")]
    assert terms == pytest.approx([-2.77259, 0.56234, 1.5], abs=1e-5)


@pytest.mark.parametrize("first_is_compiled", [True, False])
def test_either_way_goes_on_from_the_others_weights_and_moments(first_is_compiled):
    model, settings = dense_model(ACTIONS["nested"]), settings_for("ppo")
    batch = [random_rollout(model, 7, 5, np.random.default_rng(0))]
    first = Learner(model, settings, compiled=first_is_compiled)
    update(first, batch)
    second = Learner(model.with_arrays(first.training.arrays()), settings, compiled=not first_is_compiled)
    second.training.restore(first.training.state())
    rows, expected = update(second, batch), update(first, batch)
    assert_same_update(second, rows, first.training.arrays(), expected)
