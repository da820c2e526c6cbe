"""A training method of your own: learning.method=examples.actor_critic.clipped:one_step_clipped."""

import torch
from torch import Tensor, nn

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.learning import Batch

CLIP = 0.2


def one_step_clipped(network: nn.Module, batch: Batch, settings: LearningSettings) -> tuple[Tensor, dict]:
    """One-step advantages under PPO's clipped objective. The statistics go to metrics.jsonl."""
    rows, envs = batch.observations.shape[:2]
    logits, values = network(batch.observations.flatten(0, 1))
    policy = torch.distributions.Categorical(logits=logits.view(rows, envs, -1)[:-1])
    values = values.view(rows, envs)

    errors = batch.rewards + batch.discounts * values[1:].detach() - values[:-1]
    ratios = policy.log_prob(batch.actions).exp() / batch.behaviour
    gain = torch.minimum(ratios * errors.detach(), ratios.clamp(1 - CLIP, 1 + CLIP) * errors.detach())
    losses = settings.value_weight * errors**2 / 2 - gain - settings.entropy_weight * policy.entropy()
    clipped = (ratios - 1).abs() > CLIP
    return losses[batch.valid].sum() / envs, {"clipped_share": clipped.float().mean()}
