"""Targets, the loss and the sampler, against worked examples and other routes to the same numbers."""

import numpy as np
import pytest
import torch
from hpcrl.actor_critic.policy import sample_actions

from hpcrl.actor_critic import learning
from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.learning import returns

ESTIMATES = {
    "vtrace": lambda *arrays: returns.vtrace(*arrays, 1.0, 1.0),
    "capped": lambda *arrays: returns.capped(*arrays, 10.0),
}
OFF_POLICY, ON_POLICY, ALL, MASKED = (2, 0.5, 20), (1, 1, 1), (True, True, True), (True, False, True)


def column(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(-1, 1)


@pytest.mark.parametrize(
    ("method", "ratios", "first_discount", "valid", "targets", "advantages"),
    [
        ("capped", OFF_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (7.156, 1.21, 23)),
        ("vtrace", OFF_POLICY, 0.9, ALL, (2.989, 2.21, 3.8), (2.489, 1.21, 2.3)),
        ("capped", ON_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (3.578, 2.42, 2.3)),
        ("vtrace", ON_POLICY, 0.9, ALL, (4.078, 3.42, 3.8), (3.578, 2.42, 2.3)),
        ("vtrace", OFF_POLICY, 0.0, MASKED, (1, 1, 3.8), (0.5, 0, 2.3)),  # The first step terminates.
        ("vtrace", OFF_POLICY, 0.9, MASKED, (1.9, 1, 3.8), (1.4, 0, 2.3)),  # It is truncated.
        ("capped", OFF_POLICY, 0.9, MASKED, (1.9, 1, 3.8), (2.8, 0, 23)),
    ],
)
def test_worked_examples(method, ratios, first_discount, valid, targets, advantages):
    rewards, discounts, values = column(1, 0, 2), column(first_discount, 0.9, 0.9), column(0.5, 1, 1.5, 2)
    found = ESTIMATES[method](rewards, discounts, values, column(*ratios), column(*valid, dtype=bool))
    np.testing.assert_allclose(found, [column(*targets), column(*advantages)], atol=1e-5)


def random_rollouts():
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(6, 4)).astype("f4"), rng.normal(size=(7, 4)).astype("f4")
    discounts = np.full((6, 4), 0.9, "f4")
    discounts[2, 1] = 0
    return rewards, discounts, values, np.exp(rng.normal(size=(6, 4))).astype("f4")


def test_on_policy_vtrace_is_the_n_step_return():
    rewards, discounts, values, _ = random_rollouts()
    targets, _ = returns.vtrace(
        rewards, discounts, values, np.ones((6, 4), "f4"), np.ones((6, 4), bool), 1.0, 1.0
    )
    for t in range(6):
        reach = np.cumprod(np.vstack([np.ones(4), discounts[t:]]), axis=0)
        n_step = (reach[:-1] * rewards[t:]).sum(0) + reach[-1] * values[-1]
        np.testing.assert_allclose(targets[t], n_step, atol=1e-5)


def test_off_policy_vtrace_is_the_papers_forward_sum():
    rewards, discounts, values, ratios = random_rollouts()
    targets, _ = returns.vtrace(rewards, discounts, values, ratios, np.ones((6, 4), bool), 2.0, 0.8)
    errors = np.minimum(ratios, 2.0) * (rewards + discounts * values[1:] - values[:-1])
    reach = np.cumprod(np.vstack([np.ones(4), discounts * np.minimum(ratios, 0.8)]), axis=0)
    np.testing.assert_allclose(targets[0], values[0] + (reach[:-1] * errors).sum(0), atol=1e-5)


def test_the_worked_loss():
    """The value is 2 and its target 0. The action has probability 1/4 and is on policy."""

    def network(observations):
        return torch.tensor([[0.25, 0.75]] * 2).log(), torch.tensor([2.0, 0.0])

    one = torch.ones(1, 1)
    batch = learning.Batch(torch.zeros(2, 1, 1), 0 * one.long(), one / 4, 0 * one, one, one.bool())
    loss, _ = learning.vtrace(network, batch, LearningSettings(entropy_weight=0.01, value_weight=1))
    assert loss.item() == pytest.approx(-2.77258 - 0.00562 + 1.5, abs=1e-5)


class Linear(torch.nn.Linear):
    def forward(self, observations):
        outputs = super().forward(observations)
        return outputs[:, 1:], outputs[:, 0]


@pytest.mark.parametrize("method", ESTIMATES)
@pytest.mark.parametrize("inputs", [3, learning.SMALL_OBSERVATIONS])  # Either way of finding the bootstrap.
def test_the_loss_leaves_out_the_bootstrap_and_the_resets(method, inputs):
    torch.manual_seed(0)
    network, (rewards, discounts, _, _) = Linear(inputs, 4), map(torch.from_numpy, random_rollouts())
    observations, actions = 4 * torch.randn(7, 4, inputs), torch.randint(3, (6, 4))
    behaviour, valid = 0.05 + 0.9 * torch.rand(6, 4), torch.rand(6, 4) > 0.2
    batch = learning.Batch(observations, actions, behaviour, rewards, discounts, valid)
    settings = LearningSettings(entropy_weight=0.3, value_weight=0.7)

    logits, values = network(observations.flatten(0, 1))
    policy, values = logits.softmax(1).view(7, 4, 3)[:-1], values.view(7, 4)
    taken = policy.gather(2, actions[..., None])[..., 0]
    arrays = (part.detach().numpy().copy() for part in (rewards, discounts, values, taken / behaviour, valid))
    targets, advantages = map(torch.from_numpy, ESTIMATES[method](*arrays))
    huber = torch.nn.functional.huber_loss(values[:-1], targets, reduction="none")
    each = -advantages * (taken + 1e-6).log() + 0.3 * (policy * (policy + 1e-6).log()).sum(2) + 0.7 * huber
    expected = each[valid].sum() / 4

    loss, statistics = learning.METHODS[method](network, batch, settings)
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-4)
    assert statistics["value_loss"] == pytest.approx(huber[valid].mean().item(), rel=1e-4)
    gradients = [torch.autograd.grad(0.5 * total, list(network.parameters())) for total in (loss, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("epsilon", "greedy", "mixture"),
    [(0.0, False, (0.25, 0.75)), (0.2, False, (0.3, 0.7)), (0.2, True, (0.1, 0.9)), (0.0, True, (0, 1))],
)
def test_actions_are_as_frequent_as_their_stored_probability(epsilon, greedy, mixture):
    logits = np.tile(np.log([0.25, 0.75], dtype=np.float32) + 100, (1000, 1))
    actions, log_probs = sample_actions(logits, np.arange(1000) / 1000, epsilon, greedy)
    np.testing.assert_allclose(np.bincount(actions, minlength=2) / 1000, mixture, atol=0.0011)
    np.testing.assert_allclose(np.exp(log_probs), np.array(mixture)[actions], atol=1e-5)
