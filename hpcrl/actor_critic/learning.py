"""Training methods. Each turns a network and a batch into a loss and some statistics."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import torch
from torch import Tensor, nn

from hpcrl.actor_critic import returns
from hpcrl.actor_critic.config import LearningSettings

MIN_PROBABILITY = 1e-6

Loss = tuple[Tensor, Mapping[str, SupportsFloat]]


@dataclass(frozen=True)
class Batch:
    """T consecutive steps of each of B games, on the trainer's device."""

    observations: Tensor  # [T + 1, B, ...], uint8 or float32. The last row is only bootstrapped from.
    actions: Tensor  # [T, B], counting from 0.
    behaviour: Tensor  # [T, B], the probability with which the actor took the action.
    rewards: Tensor  # [T, B], clipped if the settings say so.
    discounts: Tensor  # [T, B], zero where the step terminated its episode.
    valid: Tensor  # [T, B], false where the step only reset its game.


def vtrace(network: nn.Module, batch: Batch, settings: LearningSettings) -> Loss:
    estimate = functools.partial(returns.vtrace, rho_cap=settings.rho_cap, trace_cap=settings.trace_cap)
    return _actor_critic(network, batch, settings, estimate)


def capped(network: nn.Module, batch: Batch, settings: LearningSettings) -> Loss:
    estimate = functools.partial(returns.capped, ratio_cap=settings.ratio_cap)
    return _actor_critic(network, batch, settings, estimate)


METHODS = {"vtrace": vtrace, "capped": capped}


def _actor_critic(
    network: nn.Module,
    batch: Batch,
    settings: LearningSettings,
    estimate: Callable[..., tuple[returns.Floats, returns.Floats]],
) -> Loss:
    """Return the loss summed over the valid steps and averaged over the games."""
    steps, games = batch.actions.shape
    with torch.no_grad():  # Apart from the rest, so that the backward pass leaves it out.
        _, bootstrap = network(batch.observations[-1])
    logits, values = network(batch.observations[:-1].flatten(0, 1))
    policy, values = logits.softmax(1).view(steps, games, -1), values.view(steps, games)
    log_policy, taken = torch.log(policy + MIN_PROBABILITY), batch.actions.unsqueeze(2)
    with torch.no_grad():
        ratios = policy.gather(2, taken).squeeze(2) / batch.behaviour
        inputs = batch.rewards, batch.discounts, torch.cat([values, bootstrap[None]]), ratios, batch.valid
        estimates = estimate(*(tensor.cpu().numpy() for tensor in inputs))
        targets, advantages = (torch.from_numpy(array).to(values.device) for array in estimates)

    policy_loss = -advantages * log_policy.gather(2, taken).squeeze(2)
    entropy = -(policy * log_policy).sum(2)
    value_loss = nn.functional.huber_loss(values, targets, reduction="none")
    totals = (torch.stack([policy_loss, entropy, value_loss]) * batch.valid).sum((1, 2))
    weights = totals.new_tensor([1, -settings.entropy_weight, settings.value_weight])
    count = max(1, int(batch.valid.sum()))
    means = (total / count for total in totals.tolist())
    return totals @ weights / games, dict(zip(("policy_loss", "entropy", "value_loss"), means, strict=True))
