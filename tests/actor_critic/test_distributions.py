"""The policy's distribution, as kernels and in torch, against torch.distributions."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from scipy import stats

from hpcrl.envs.actions import ActionLayout
from hpcrl.rl.on_policy import distributions
from hpcrl.rl.on_policy.learning.loss import Distribution
from tests.actor_critic import definitions
from tests.actor_critic.definitions import ACTIONS, tensor
from tests.actor_critic.helpers import random_masks, sample

EVERY_KIND = pytest.mark.parametrize("kind", ACTIONS)
WITH_AND_WITHOUT_MASKS = pytest.mark.parametrize("masked", [False, True])


def random_policy(space, count, masked, rng):
    """Return the layout, outputs [count, outputs], a log_std and any masks."""
    layout = ActionLayout.of(space)
    outputs = rng.normal(0, 1.5, (count, layout.outputs)).astype(np.float32)
    masks = random_masks(layout, count, rng) if masked and layout.mask_size else None
    return layout, outputs, rng.normal(0, 0.5, layout.numbers).astype(np.float32), masks


@EVERY_KIND
@WITH_AND_WITHOUT_MASKS
def test_log_probabilities_entropies_and_their_gradients_are_torchs(kind, masked):
    rng = np.random.default_rng(0)
    layout, outputs, log_std, masks = random_policy(ACTIONS[kind], 23, masked, rng)
    outputs[0] *= 40  # Nearly certain choices.
    actions, drawn_log_probs, _ = sample(layout, outputs, log_std, masks, rng)
    inputs = tensor(outputs).requires_grad_(), tensor(log_std).requires_grad_()

    def gradients(result):
        return torch.autograd.grad(result.sum(), inputs, retain_graph=True, materialize_grads=True)

    expected = definitions.log_probs_and_entropies(ACTIONS[kind], *inputs, masks, actions)
    np.testing.assert_allclose(drawn_log_probs, expected[0].detach(), atol=1e-4)

    own_masks, own_log_std = (
        None if masks is None else torch.tensor(masks),
        inputs[1] if len(log_std) else None,
    )
    plain = Distribution(layout)(inputs[0], own_log_std, tensor(actions), own_masks)
    torch.testing.assert_close(plain, expected)
    torch.testing.assert_close(list(map(gradients, plain)), list(map(gradients, expected)))

    order, masks = rng.permutation(23), distributions.NO_MASKS if masks is None else masks
    compiled = distributions.measure(layout.components, outputs[order], log_std[None], masks, actions, order)
    for found, grads, wanted in zip(*compiled, expected, strict=True):
        by_outputs, by_log_std = gradients(wanted)
        np.testing.assert_allclose(found, wanted.detach()[order], atol=1e-4)
        np.testing.assert_allclose(grads[:, : layout.outputs], by_outputs[order], atol=1e-4)
        np.testing.assert_allclose(grads[:, layout.outputs :].sum(0), by_log_std, atol=1e-4)


@EVERY_KIND
@WITH_AND_WITHOUT_MASKS
def test_components_are_drawn_independently_with_torchs_probabilities(kind, masked):
    rng, count = np.random.default_rng(1), 20_000
    layout, outputs, log_std, masks = random_policy(ACTIONS[kind], 1, masked, rng)
    repeated = None if masks is None else masks.repeat(count, 0)
    actions, _, _ = sample(layout, outputs.repeat(count, 0), log_std, repeated, rng)

    parts = definitions.policies(ACTIONS[kind], tensor(outputs), tensor(log_std), masks)
    for part, drawn in zip(parts, actions.T, strict=True):
        if isinstance(part, torch.distributions.Normal):
            assert stats.kstest(part.cdf(tensor(drawn)), "uniform").pvalue > 1e-3
        else:
            chances = part.probs[0].numpy()
            shares = np.bincount(drawn.astype(int), minlength=len(chances)) / count
            assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / count)).all()
    correlations = np.atleast_2d(np.corrcoef(actions[:, actions.std(0) > 0].T))
    assert abs(np.triu(correlations, 1)).max() < 4 / np.sqrt(count)


@pytest.mark.parametrize(
    ("epsilon", "greedy", "mixture"),
    [(0.0, False, (0.25, 0.75)), (0.2, False, (0.3, 0.7)), (0.2, True, (0.1, 0.9)), (0.0, True, (0, 1))],
)
def test_exploring_actions_are_allowed_and_as_frequent_as_their_stored_probability(epsilon, greedy, mixture):
    """The last of three actions has the highest logit, and is forbidden."""
    logits = np.tile(np.log([0.25, 0.75, 9], dtype=np.float32) + 100, (1000, 1))
    masks, uniforms = (
        np.tile([True, True, False], (1000, 1)),
        np.linspace(0, 1 - 2**-53, 1000)[:, None].copy(),
    )
    components, no_log_std = ActionLayout.of(Discrete(3)).components, np.zeros((1, 0), np.float32)

    actions, log_probs, _ = distributions.sample(
        components, logits, no_log_std, masks, uniforms, np.zeros((0, 0)), epsilon, greedy
    )

    chosen = actions[:, 0].astype(int)
    np.testing.assert_allclose(np.bincount(chosen, minlength=2) / 1000, mixture, atol=0.0011)
    np.testing.assert_allclose(np.exp(log_probs), np.array(mixture)[chosen], atol=1e-5)
