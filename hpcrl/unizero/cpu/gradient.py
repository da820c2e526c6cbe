"""The losses of `unizero.learning.losses`, with their gradient worked out by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.unizero.cpu import layers
from hpcrl.unizero.cpu.layers import Chain, Gelu, Linear, Norm
from hpcrl.unizero.cpu.search_kernels import unsquash
from hpcrl.unizero.cpu.training_kernels import copy_signs, two_hot
from hpcrl.unizero.learning.batches import Batch
from hpcrl.unizero.learning.losses import LARGEST_ACTION, LOG_ROOT_TWO_PI
from hpcrl.unizero.networks.encoders import VectorEncoder
from hpcrl.unizero.networks.model import MIN_STD, STD_RANGE, Head, TaskModel
from hpcrl.unizero.networks.transformer import Dropout


class Network:
    """One task's model. Build it once the weights lie where they will stay."""

    def __init__(self, model: TaskModel) -> None:
        self.settings, self.centres = model.settings, model.bins.centres.numpy()
        self.encoder = (_VectorEncoder if type(model.encoder) is VectorEncoder else _TorchEncoder)(model)
        self.actions = layers.ActionTokens(
            next(model.actions.parameters()), discrete=bool(model.task.choices)
        )
        self.transformer = layers.Transformer(model.backbone)
        self.policy, self.value = _head(model.policy_head, model.policy_width), _head(model.value)
        self.reward, self.continuation = _head(model.reward), _head(model.continuation)
        self.latent, self.latent_norm = _head(model.latent), _plain_norm(model)

    def tokens(self, latents: Floats, actions: Floats) -> Floats:
        """Interleave latents [B * H, d] and actions [B, H, D] as tokens [B, 2H, d]."""
        pairs = np.concatenate([latents, self.actions.forward(actions.reshape(len(latents), -1))], 1)
        return pairs.reshape(len(actions), -1, latents.shape[1])

    def decode(self, logits: Floats) -> Floats:
        return unsquash(layers.softmax(logits).dot(self.centres))


class _VectorEncoder:
    def __init__(self, model: TaskModel) -> None:
        encoder: Any = model.encoder
        self._shift, self._scale = encoder.shift.numpy(), encoder.scale.numpy()
        self._first = Linear(encoder.layers[0])
        self._others = Chain(Gelu(), Linear(encoder.layers[2]), _plain_norm(model))

    def forward(self, observations: Floats, offset: Integers | None) -> Floats:
        scaled = observations.reshape(-1, len(self._shift)) - self._shift
        scaled *= self._scale
        sizes = np.abs(scaled)
        sizes += 1  # numpy vectorises log, and not log1p.
        copy_signs(np.log(sizes, out=sizes).reshape(-1), scaled.reshape(-1))
        return self._others.forward(self._first.forward(sizes))

    def backward(self, grad: Floats) -> None:
        self._first.add_gradients(self._others.backward(grad))


class _TorchEncoder:
    """Leaves any other encoder to autograd."""

    def __init__(self, model: TaskModel) -> None:
        self._model = model

    def forward(self, observations: NDArray[Any], offset: Integers | None) -> Floats:
        rows = torch.from_numpy(observations.reshape(-1, *self._model.task.observation_shape))
        self._latents = self._model.encode_rows(rows, offset)
        return self._latents.detach().numpy()

    def backward(self, grad: Floats) -> None:
        if self._latents.requires_grad:
            self._latents.backward(torch.from_numpy(grad))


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
    latents = model.encoder.forward(batch.observations, batch.offset)
    outputs = model.transformer.forward(model.tokens(latents, batch.actions), drop)
    at_latents, at_actions = outputs[0::2].copy(), outputs[1::2].copy()
    weights = batch.weights.reshape(-1, 1)
    by_latent, by_reward, by_value, by_policy, by_continuation, by_entropy = (weights * f for f in factors)
    bins = settings.bins, float(settings.bin_limit), float(smoothing)

    predicted = model.latent.forward(at_actions)
    if settings.predict_change:
        predicted = predicted + latents
    latent_errors = model.latent_norm.forward(predicted) - next_latents
    change_grad = model.latent_norm.backward(latent_errors * (by_latent * (2 / settings.width)))
    action_grad = model.latent.backward(change_grad)

    reward_loss, grad = _cross_entropy(
        model.reward.forward(at_actions), two_hot(batch.rewards.ravel(), *bins)
    )
    action_grad += model.reward.backward(grad * by_reward)

    logit, continues = model.continuation.forward(at_actions), batch.continues.reshape(-1, 1)
    continuation_loss = (np.logaddexp(0, logit) - logit * continues)[:, 0]
    action_grad += model.continuation.backward((_sigmoid(logit) - continues) * by_continuation)

    logits = model.value.forward(at_latents)
    errors = np.abs(model.decode(logits[::steps]) - values[:, 0])
    value_loss, grad = _cross_entropy(logits, two_hot(values.ravel(), *bins))
    latent_grad = model.value.backward(grad * by_value)

    policies, searched = model.policy.forward(at_latents), batch.policies.reshape(len(latents), -1)
    if batch.sampled_actions is None:
        policy_loss, entropy, grad, entropy_grad = _discrete_policy(policies, searched)
    else:
        sampled_actions = batch.sampled_actions.reshape(*searched.shape, -1)
        policy_loss, entropy, grad, entropy_grad = _sampled_policy(policies, sampled_actions, searched)
    latent_grad += model.policy.backward(grad * by_policy + entropy_grad * by_entropy)

    grads = np.concatenate([latent_grad, action_grad], 1).reshape(outputs.shape)
    grads = model.transformer.backward(grads).reshape(outputs.shape)
    model.actions.backward(grads[1::2])
    model.encoder.backward(grads[0::2].copy())
    terms = [
        (latent_errors * latent_errors).mean(1),
        reward_loss,
        value_loss,
        policy_loss,
        continuation_loss,
        entropy,
    ]
    return np.array(terms).dot(weights[:, 0]), errors


def _targets(target: Network, batch: Batch) -> tuple[Floats, Floats]:
    later = target.encoder.forward(batch.later, batch.offset)
    tokens = target.tokens(later.take(batch.shifted_places.ravel(), 0), batch.shifted_actions)
    values = target.decode(target.value.forward(target.transformer.forward(tokens, latents_only=True)))
    windows, steps = batch.returns.shape
    bootstraps = values.take(batch.bootstrap_places + steps * np.arange(windows)[:, None])
    return later.take(batch.next_places.ravel(), 0), batch.returns + batch.discounts * bootstraps


def _cross_entropy(logits: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Return the loss, and its gradient at the logits, which are overwritten. Rows of shares sum to 1."""
    logits -= logits.max(1, keepdims=True)
    probs = np.exp(logits)
    total = probs.sum(1)
    probs /= total[:, None]
    probs -= shares
    return np.log(total) - np.einsum("ij,ij->i", logits, shares), probs


def _discrete_policy(logits: Floats, searched: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the loss and the entropy, and their gradients at the policy."""
    neg_log_probs = np.logaddexp.reduce(logits, 1, keepdims=True) - logits
    probs = np.exp(-neg_log_probs)
    entropy = (probs * neg_log_probs).sum(1)
    return (
        (searched * neg_log_probs).sum(1),
        entropy,
        probs - searched,
        probs * (neg_log_probs - entropy[:, None]),
    )


def _sampled_policy(
    policies: Floats, sampled_actions: Floats, searched: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    sigmoid = _sigmoid(policies[:, 1::2])
    std, sampled_actions = (
        MIN_STD + STD_RANGE * sigmoid,
        sampled_actions.clip(-LARGEST_ACTION, LARGEST_ACTION),
    )
    z_scores = (np.arctanh(sampled_actions) - policies[:, None, 0::2]) / std[:, None]
    first, second, squeeze = (
        np.einsum("nk,nkd->nd", searched, part)
        for part in (z_scores, z_scores**2, np.log1p(-(sampled_actions**2)))
    )
    log_width = (np.log(std) + LOG_ROOT_TWO_PI).sum(1)
    grad, entropy_grad = np.empty_like(policies), np.zeros_like(policies)
    entropy_grad[:, 1::2] = STD_RANGE * sigmoid * (1 - sigmoid) / std
    grad[:, 0::2], grad[:, 1::2] = -first / std, (1 - second) * entropy_grad[:, 1::2]
    return (0.5 * second + squeeze).sum(1) + log_width, log_width + 0.5 * std.shape[1], grad, entropy_grad


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _plain_norm(model: TaskModel) -> Norm:
    return Norm(nn.LayerNorm(model.settings.width))


def _head(head: Head, outputs: int | None = None) -> Chain:
    return Chain(
        Norm(head.norm), Linear(head.hidden), Norm(head.hidden_norm), Gelu(), Linear(head.out, outputs)
    )
