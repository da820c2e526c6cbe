"""The losses of `unizero.losses`, with their gradient worked out by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from hpcrl.unizero.batches import Batch
from hpcrl.unizero.lean import layers
from hpcrl.unizero.lean.layers import Chain, Gelu, Linear, Norm
from hpcrl.unizero.lean.search_kernels import unsquash
from hpcrl.unizero.lean.training_kernels import bin_shares
from hpcrl.unizero.losses import LARGEST_ACTION, LOG_ROOT_TWO_PI
from hpcrl.unizero.model import SMALLEST_SPREAD, SPREAD_RANGE, Head, TaskModel
from hpcrl.unizero.tasks import Floats
from hpcrl.unizero.transformer import Dropout


class Network:
    """One task's model. Build it once the weights lie where they will stay."""

    def __init__(self, model: TaskModel) -> None:
        encoder: Any = model.encoder
        self.settings, self.centres = model.settings, model.bins.centres.numpy()
        self._centre, self._scale = encoder.centre.numpy(), encoder.scale.numpy()
        self.encoder = Chain(layers.perceptron(encoder.layers), self._plain_norm())
        self.actions = layers.ActionTokens(
            next(model.actions.parameters()), discrete=bool(model.task.choices)
        )
        self.transformer = layers.Transformer(model.backbone)
        self.policy, self.value = _head(model.policy_head, model.policy_width), _head(model.value)
        self.reward, self.continuation = _head(model.reward), _head(model.continuation)
        self.latent, self.latent_norm = _head(model.latent), self._plain_norm()

    def encode(self, observations: Floats) -> Floats:
        scaled = (observations.reshape(-1, len(self._centre)) - self._centre) * self._scale
        return self.encoder.forward(np.sign(scaled) * np.log1p(np.abs(scaled)))

    def tokens(self, latents: Floats, actions: Floats) -> Floats:
        """From latents [B * H, d] and actions [B, H, D] to [B, 2H, d]."""
        pairs = np.concatenate([latents, self.actions.forward(actions.reshape(len(latents), -1))], 1)
        return pairs.reshape(len(actions), -1, latents.shape[1])

    def decode(self, logits: Floats) -> Floats:
        return unsquash(layers.softmax(logits).dot(self.centres))

    def _plain_norm(self) -> Norm:
        return Norm(nn.LayerNorm(self.settings.width))


@np.errstate(over="ignore", invalid="ignore")  # The optimiser refuses a non-finite result, and says why.
def add_gradient(
    model: Network,
    target: Network,
    batch: Batch,
    factors: Sequence[float],
    drop: Dropout | None,
    smoothing: float,
) -> tuple[Floats, Floats]:
    """Add the gradient of the terms times their `factors`. Return the terms and the windows' value errors."""
    settings, steps = model.settings, batch.weights.shape[1]
    next_latents, values = _targets(target, batch)
    latents = model.encode(batch.observations)
    outputs = model.transformer.forward(model.tokens(latents, batch.actions), drop)
    at_latents, at_actions = outputs[0::2].copy(), outputs[1::2].copy()
    weights = batch.weights.reshape(-1, 1)
    by_latent, by_reward, by_value, by_policy, by_continuation, by_entropy = (weights * f for f in factors)
    bins = settings.bins, float(settings.bin_limit), float(smoothing)

    predicted = model.latent.forward(at_actions)
    miss = (
        model.latent_norm.forward(predicted + latents if settings.predict_change else predicted)
        - next_latents
    )
    change_pull = model.latent_norm.backward(miss * (by_latent * (2 / settings.width)))
    action_pull = model.latent.backward(change_pull)

    reward_loss, pull = _cross_entropy(
        model.reward.forward(at_actions), bin_shares(batch.rewards.ravel(), *bins)
    )
    action_pull += model.reward.backward(pull * by_reward)

    logit, continues = model.continuation.forward(at_actions), batch.continues.reshape(-1, 1)
    continuation_loss = (np.logaddexp(0, logit) - logit * continues)[:, 0]
    action_pull += model.continuation.backward((_sigmoid(logit) - continues) * by_continuation)

    logits = model.value.forward(at_latents)
    errors = np.abs(model.decode(logits[::steps]) - values[:, 0])
    value_loss, pull = _cross_entropy(logits, bin_shares(values.ravel(), *bins))
    latent_pull = model.value.backward(pull * by_value)

    policies, searched = model.policy.forward(at_latents), batch.policies.reshape(len(latents), -1)
    if batch.offers is None:
        policy_loss, entropy, pull, entropy_pull = _discrete_policy(policies, searched)
    else:
        offers = batch.offers.reshape(*searched.shape, -1)
        policy_loss, entropy, pull, entropy_pull = _sampled_policy(policies, offers, searched)
    latent_pull += model.policy.backward(pull * by_policy + entropy_pull * by_entropy)

    pulls = np.concatenate([latent_pull, action_pull], 1).reshape(outputs.shape)
    pulls = model.transformer.backward(pulls).reshape(outputs.shape)
    model.actions.backward(pulls[1::2])
    model.encoder.backward(pulls[0::2] + change_pull if settings.predict_change else pulls[0::2].copy())
    terms = [(miss * miss).mean(1), reward_loss, value_loss, policy_loss, continuation_loss, entropy]
    return np.array(terms).dot(weights[:, 0]), errors


def _targets(target: Network, batch: Batch) -> tuple[Floats, Floats]:
    later = target.encode(batch.later)
    tokens = target.tokens(later.take(batch.shifted_places.ravel(), 0), batch.shifted_actions)
    values = target.decode(target.value.forward(target.transformer.forward(tokens, latents_only=True)))
    windows, steps = batch.returns.shape
    bootstraps = values.take(batch.bootstrap_places + steps * np.arange(windows)[:, None])
    return later.take(batch.next_places.ravel(), 0), batch.returns + batch.discounts * bootstraps


def _cross_entropy(logits: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Return the loss, and its gradient at the logits, which are overwritten. Rows of shares sum to 1."""
    logits -= logits.max(1, keepdims=True)
    chances = np.exp(logits)
    total = chances.sum(1)
    chances /= total[:, None]
    chances -= shares
    return np.log(total) - np.einsum("ij,ij->i", logits, shares), chances


def _discrete_policy(logits: Floats, searched: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the loss and the entropy, and their gradients at the policy."""
    surprises = np.logaddexp.reduce(logits, 1, keepdims=True) - logits
    chances = np.exp(-surprises)
    entropy = (chances * surprises).sum(1)
    return (
        (searched * surprises).sum(1),
        entropy,
        chances - searched,
        chances * (surprises - entropy[:, None]),
    )


def _sampled_policy(
    policies: Floats, offers: Floats, searched: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    openness = _sigmoid(policies[:, 1::2])
    spread, offers = SMALLEST_SPREAD + SPREAD_RANGE * openness, offers.clip(-LARGEST_ACTION, LARGEST_ACTION)
    deviations = (np.arctanh(offers) - policies[:, None, 0::2]) / spread[:, None]
    first, second, squeeze = (
        np.einsum("nk,nkd->nd", searched, part)
        for part in (deviations, deviations**2, np.log1p(-(offers**2)))
    )
    log_width = (np.log(spread) + LOG_ROOT_TWO_PI).sum(1)
    pull, entropy_pull = np.empty_like(policies), np.zeros_like(policies)
    entropy_pull[:, 1::2] = SPREAD_RANGE * openness * (1 - openness) / spread
    pull[:, 0::2], pull[:, 1::2] = -first / spread, (1 - second) * entropy_pull[:, 1::2]
    return (0.5 * second + squeeze).sum(1) + log_width, log_width + 0.5 * spread.shape[1], pull, entropy_pull


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _head(head: Head, outputs: int | None = None) -> Chain:
    return Chain(
        Norm(head.norm), Linear(head.hidden), Norm(head.hidden_norm), Gelu(), Linear(head.out, outputs)
    )
