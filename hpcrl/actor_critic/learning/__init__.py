"""Training methods. Each turns a network and a batch into a loss and some statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.learning import returns
from hpcrl.actor_critic.learning.loss import TERMS, importance_ratios, loss_and_gradient

# With fewer numbers than this in a row of a batch, a second call for the bootstrap costs more than it saves.
SMALL_OBSERVATIONS = 2**14
FORBIDDEN_LOGIT = -1e9  # Minus infinity would make the entropy NaN.

Loss = tuple[Tensor, Mapping[str, SupportsFloat]]


@dataclass(frozen=True)
class Batch:
    """T consecutive steps of each of B environments, on the trainer's device."""

    observations: Tensor  # [T + 1, B, ...], uint8 or float32. The last row is only bootstrapped from.
    actions: Tensor  # [T, B], counting from 0.
    behaviour: Tensor  # [T, B], the probability with which the actor took the action.
    rewards: Tensor  # [T, B], clipped and scaled as the settings say.
    discounts: Tensor  # [T, B], zero where the step terminated its episode.
    valid: Tensor  # [T, B], false where the step only reset its environment.
    masks: Tensor | None = None  # [T, B, A], true for the actions that were allowed.
    memory: Tensor | None = None  # [B, width] before the first step, with `model.memory`.


def vtrace(network: nn.Module, batch: Batch, settings: LearningSettings) -> Loss:
    """Return IMPALA's loss (Espeholt et al. 2018, arXiv:1802.01561)."""
    return _actor_critic(network, batch, settings, returns.vtrace, settings.rho_cap, settings.trace_cap)


def capped(network: nn.Module, batch: Batch, settings: LearningSettings) -> Loss:
    """Return ELF's loss (Tian et al. 2017, arXiv:1707.01067)."""
    return _actor_critic(network, batch, settings, returns.capped, settings.ratio_cap)


METHODS = {"vtrace": vtrace, "capped": capped}


def _actor_critic(
    network: nn.Module,
    batch: Batch,
    settings: LearningSettings,
    estimate: Callable[..., tuple[returns.Floats, returns.Floats]],
    *caps: float,
) -> Loss:
    """Return the loss of `loss_and_gradient`, with the targets and advantages that `estimate` gives."""
    steps, envs = batch.actions.shape
    logits, values, with_bootstrap = forward(network, batch)
    probs = _array(logits.detach().softmax(1)).reshape(-1, envs, logits.shape[1])
    all_values = _array(with_bootstrap).reshape(steps + 1, envs)
    actions, valid, rewards = _array(batch.actions), _array(batch.valid), _array(batch.rewards)

    ratios = importance_ratios(probs, actions, _array(batch.behaviour))
    targets, advantages = estimate(rewards, _array(batch.discounts), all_values, ratios, valid, *caps)
    errors = all_values[: len(probs)].copy()
    errors[:steps] -= targets
    loss, logits_grad, values_grad, means = loss_and_gradient(
        probs, errors, actions, advantages, valid, settings.entropy_weight, settings.value_weight
    )
    gradients = logits_grad.reshape(logits.shape), values_grad.ravel()
    return _KnownGradient.apply(logits, values, loss, gradients), dict(zip(TERMS, means, strict=True))


def forward(network: Any, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Return logits [N, A] and values [N] of the first T or all T + 1 rows, and the values of all T + 1."""
    observations = batch.observations
    if batch.memory is not None or observations.numel() < SMALL_OBSERVATIONS * len(observations):
        logits, values = logits_and_values(network, observations, batch.memory, batch.valid)
        with_bootstrap = values
    else:
        with torch.no_grad():  # The backward pass need not visit the last row.
            _, bootstrap = network(observations[-1])
        logits, values = network(observations[:-1].flatten(0, 1))
        with_bootstrap = torch.cat([values.detach(), bootstrap])
    return masked(logits, batch.masks), values, with_bootstrap


def logits_and_values(
    network: Any, observations: Tensor, memory: Tensor | None, valid: Tensor
) -> tuple[Tensor, Tensor]:
    """Return logits [T * B, A] and values [T * B] for observations [T, B, ...]."""
    return (
        network(observations.flatten(0, 1)) if memory is None else network.unroll(observations, memory, valid)
    )


def masked(logits: Tensor, masks: Tensor | None) -> Tensor:
    """Return logits [N, A] that give no chance to what masks [T, B, A] forbid. Further rows stay free."""
    if masks is None:
        return logits
    forbidden = ~masks.flatten(0, 1)
    forbidden = torch.cat([forbidden, forbidden.new_zeros(len(logits) - len(forbidden), logits.shape[1])])
    return logits.masked_fill(forbidden, FORBIDDEN_LOGIT)


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)


class _KnownGradient(torch.autograd.Function):
    """Joins a loss and its gradients, which were worked out elsewhere, to the network's graph."""

    @staticmethod
    def forward(context: Any, logits: Tensor, values: Tensor, loss: float, gradients: Any) -> Tensor:
        context.gradients = gradients
        return logits.new_full((), loss)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        scale, device = upstream[0].item(), upstream[0].device
        return *(torch.from_numpy(part * scale).to(device) for part in context.gradients), None, None
