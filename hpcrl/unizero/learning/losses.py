"""One task's losses on a batch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.config.training import LossSettings
from hpcrl.unizero.learning.batches import Batch
from hpcrl.unizero.networks.model import TaskModel, gaussian
from hpcrl.unizero.networks.transformer import Drop, no_dropout
from hpcrl.unizero.tasks.task import Task

TERMS = ("latent_loss", "reward_loss", "value_loss", "policy_loss", "continuation_loss", "entropy")
LARGEST_ACTION = 0.999
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Losses(NamedTuple):
    terms: Tensor  # [6], in the order of TERMS: weighted sums over the batch's steps.
    errors: Tensor  # [B]: of the value at each window's first step.


def term_weights(settings: LossSettings, task: Task, entropy_bonus: float | None = None) -> list[float]:
    """Return what each of TERMS is multiplied by. The entropy bonus lies inside the policy's term."""
    weights = settings.reward, settings.value, settings.policy, entropy_bonus or settings.entropy
    reward, value, policy, bonus = (of_task(weight, task.id) for weight in weights)
    return [settings.latent, reward, value, policy, settings.continuation, -policy * bonus]


@torch.no_grad()
def targets(target: TaskModel, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the target network's next latents [B, H, d], and the value targets [B, H]."""
    tensor = target.tensor
    later = target.encode_rows(tensor(batch.later), batch.offset)
    at_latents, _ = target.read(later[tensor(batch.shifted_places)], tensor(batch.shifted_actions))
    values = target.bins.decode(target.value(at_latents)).gather(1, tensor(batch.bootstrap_places))
    return later[tensor(batch.next_places)], tensor(batch.returns) + tensor(batch.discounts) * values


def losses(
    model: TaskModel,
    target: TaskModel,
    batch: Batch,
    *,
    drop: Drop = no_dropout,
    smoothing: float = 0.0,
) -> Losses:
    tensor, bins = model.tensor, model.bins
    next_latents, values = targets(target, batch)
    latents = model.encode(tensor(batch.observations), batch.offset)
    at_latents, at_actions = model.read(latents, tensor(batch.actions), drop)
    value_logits, policies = model.value(at_latents), model.policy(at_latents)
    if batch.sampled_actions is None:
        policy_loss, entropy = discrete_policy_loss(policies, tensor(batch.policies))
    else:
        policy_loss, entropy = sampled_policy_loss(
            policies, tensor(batch.sampled_actions), tensor(batch.policies)
        )
    continuation_logits = model.continuation(at_actions).squeeze(-1)
    # Through the skip connection, the error would pull each latent towards the next, until all were one.
    skipped = latents.detach()
    steps = [
        (model.next_latent(at_actions, skipped) - next_latents).square().mean(-1),
        _cross_entropy(model.reward(at_actions), bins.two_hot(tensor(batch.rewards)), smoothing),
        _cross_entropy(value_logits, bins.two_hot(values), smoothing),
        policy_loss,
        torch.nn.functional.binary_cross_entropy_with_logits(
            continuation_logits, tensor(batch.continues), reduction="none"
        ),
        entropy,
    ]
    errors = (bins.decode(value_logits.detach()[:, 0]) - values[:, 0]).abs()
    return Losses(torch.stack(steps).flatten(1) @ tensor(batch.weights).flatten(), errors)


def discrete_policy_loss(logits: Tensor, searched: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the policy's own entropy."""
    neg_log_probs = -logits.log_softmax(-1)
    return (searched * neg_log_probs).sum(-1), (logits.softmax(-1) * neg_log_probs).sum(-1)


def sampled_policy_loss(policies: Tensor, sampled_actions: Tensor, searched: Tensor) -> tuple[Tensor, Tensor]:
    """Return a squashed Gaussian's cross-entropy at actions [..., K, D], and its entropy before the tanh."""
    mean, std = gaussian(policies)
    sampled_actions = sampled_actions.clamp(-LARGEST_ACTION, LARGEST_ACTION)
    log_width = (std.log() + LOG_ROOT_TWO_PI).sum(-1)
    z_scores = (sampled_actions.atanh() - mean.unsqueeze(-2)) / std.unsqueeze(-2)
    neg_log_probs = (0.5 * z_scores.square() + (-sampled_actions.square()).log1p()).sum(-1)
    return (searched * neg_log_probs).sum(-1) + log_width, log_width + 0.5 * sampled_actions.shape[-1]


def _cross_entropy(logits: Tensor, shares: Tensor, smoothing: float) -> Tensor:
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / shares.shape[-1]
    return -(logits.log_softmax(-1) * shares).sum(-1)
