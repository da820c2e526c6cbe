"""The built-in losses in plain torch, for a GPU. `returns` and `loss` define them, and say what is what."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.learning import Batch, forward
from hpcrl.actor_critic.learning.loss import MIN_PROBABILITY


def device_loss(network: nn.Module, batch: Batch, settings: LearningSettings) -> tuple[Tensor, Tensor]:
    """Return the loss of `settings.method`, and the means of its `TERMS`. Nothing is read on the host."""
    steps, envs = batch.actions.shape
    logits, values, with_bootstrap = forward(network, batch)
    probs = logits.view(-1, envs, logits.shape[1])[:steps].softmax(2)
    log_probs, actions = (probs + MIN_PROBABILITY).log(), batch.actions.unsqueeze(2)
    with torch.no_grad():
        ratios = probs.gather(2, actions).squeeze(2) / batch.behaviour
        targets, advantages = _estimates(batch, with_bootstrap.view(steps + 1, envs), ratios, settings)
    policy_loss = -advantages * log_probs.gather(2, actions).squeeze(2)
    entropy = -(probs * log_probs).sum(2)
    value_loss = functional.huber_loss(values.view(-1, envs)[:steps], targets, reduction="none")
    sums = (torch.stack([policy_loss, entropy, value_loss]) * batch.valid).sum((1, 2))
    loss = (sums[0] - settings.entropy_weight * sums[1] + settings.value_weight * sums[2]) / envs
    return loss, sums.detach() / batch.valid.sum().clamp(min=1)


def _estimates(
    batch: Batch, values: Tensor, ratios: Tensor, settings: LearningSettings
) -> tuple[Tensor, Tensor]:
    """Return targets and advantages [T, B]. The n-step return is V-trace's target with all ratios at 1."""
    if settings.method == "vtrace":
        rhos = weights = ratios.clamp(max=settings.rho_cap)
        traces = ratios.clamp(max=settings.trace_cap)
    else:
        rhos = traces = torch.ones_like(ratios)
        weights = ratios.clamp(max=settings.ratio_cap)
    errors = batch.rewards + batch.discounts * values[1:] - values[:-1]
    own, carried = batch.valid * rhos * errors, batch.valid * traces * batch.discounts
    corrections = torch.zeros_like(values)  # The targets less the values.
    for t in reversed(range(len(errors))):
        corrections[t] = own[t] + carried[t] * corrections[t + 1]
    return (values + corrections)[:-1], weights * (errors + batch.discounts * corrections[1:])
