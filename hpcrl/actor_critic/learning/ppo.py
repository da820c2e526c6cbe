"""PPO for discrete actions, on rollouts whose weights may be a little old.

The clip is around the policy as it is when a batch arrives, and advantages are weighted by that policy's
probability over the actor's (Hilton et al. 2022, arXiv:2110.00641). With no lag that is plain PPO.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hpcrl.actor_critic.config import LearningSettings
from hpcrl.actor_critic.learning import Batch, logits_and_values, masked
from hpcrl.rl.learning.ppo import clipped_objective, gae, standardised

TERMS = ("policy_loss", "entropy", "value_loss", "clipped_share")
LARGEST_WEIGHT = 2.0
NUMBERS_PER_CALL = 2**23  # Of observations. More screens than this at once would take gigabytes.


class Steps(NamedTuple):
    """T steps of B environments, with their targets. Without a memory, T is 1 and B counts all steps."""

    observations: Tensor  # [T, B, ...]
    actions: Tensor  # [T, B], like the next four
    log_probs: Tensor  # Under the policy that the clip is around.
    advantages: Tensor
    returns: Tensor
    valid: Tensor
    masks: Tensor | None  # [T, B, A]
    memory: Tensor | None  # [1, B, width]


@torch.no_grad()
def with_targets(network: nn.Module, batch: Batch, settings: LearningSettings) -> Steps:
    """Return the batch's steps with their advantages and returns, by the network as it is now."""
    logits, all_values = _outputs(network, batch)
    logits = masked(logits[:-1].flatten(0, 1), batch.masks).unflatten(0, batch.actions.shape)
    log_probs = logits.log_softmax(2).gather(2, batch.actions.unsqueeze(2)).squeeze(2)
    values, rewards, discounts, valid = (
        tensor.numpy(force=True) for tensor in (all_values, batch.rewards, batch.discounts, batch.valid)
    )
    # A step that only resets gets its own value as a final reward, so it has no advantage and passes none.
    rewards, terminated = np.where(valid, rewards, values[:-1]), (discounts == 0) | ~valid
    advantages = gae(
        rewards,
        values[:-1],
        values[1:],
        terminated,
        ~valid,
        discount=settings.discount,
        lam=settings.gae_lambda,
    )
    returns = advantages + values[:-1]
    advantages[valid] = standardised(np, advantages[valid])
    scaled, targets = (torch.from_numpy(array).to(all_values) for array in (advantages, returns))
    weights = (log_probs.exp() / batch.behaviour).clamp(max=LARGEST_WEIGHT)
    fields = (
        batch.observations[:-1],
        batch.actions,
        log_probs,
        scaled * weights,
        targets,
        batch.valid,
        batch.masks,
    )
    if batch.memory is not None:
        return Steps(*fields, batch.memory.unsqueeze(0))
    return Steps(*(field if field is None else field.flatten(0, 1).unsqueeze(0) for field in fields), None)  # type: ignore


def minibatches(steps: Steps, settings: LearningSettings, rng: np.random.Generator) -> Iterator[Steps | None]:
    """Yield the minibatches of every epoch, each epoch in a new order. None stands for an empty one."""
    for _ in range(settings.epochs):
        order = torch.from_numpy(rng.permutation(steps.actions.shape[1])).to(steps.actions.device)
        for chosen in order.tensor_split(settings.minibatches):
            fields = (field if field is None else _columns(field, chosen) for field in steps)
            yield Steps(*fields) if len(chosen) else None  # type: ignore[arg-type]


def loss(network: nn.Module, steps: Steps, settings: LearningSettings) -> tuple[Tensor, Tensor]:
    """Return the mean loss of the valid steps, and the means of its `TERMS`. Nothing is read on the host."""
    memory = None if steps.memory is None else steps.memory[0]
    logits, values = logits_and_values(network, steps.observations, memory, steps.valid)
    log_probs = masked(logits, steps.masks).log_softmax(1)
    log_ratios = log_probs.gather(1, steps.actions.view(-1, 1)).squeeze(1) - steps.log_probs.flatten()
    objective = clipped_objective(torch, log_ratios, steps.advantages.flatten(), settings.clip)
    entropy = -(log_probs.exp() * log_probs).sum(1)
    squares = (values - steps.returns.flatten()).square()
    valid = steps.valid.flatten().to(values.dtype)
    terms = torch.stack([-objective.values, entropy, squares, objective.is_clipped.to(values.dtype)])
    means = (terms * valid).sum(1) / valid.sum().clamp(min=1)
    return means[0] - settings.entropy_weight * means[1] + settings.value_weight * means[2], means.detach()


def _columns(field: Tensor, chosen: Tensor) -> Tensor:
    """Return `field[:, chosen]`. Selecting along the first axis is several times as fast."""
    return field[0].index_select(0, chosen).unsqueeze(0) if len(field) == 1 else field.index_select(1, chosen)


def _outputs(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return logits [T + 1, B, A] and values [T + 1, B], worked out for some environments at a time."""
    rows, envs = batch.observations.shape[:2]
    count, all_logits, all_values = max(1, NUMBERS_PER_CALL // batch.observations[:, 0].numel()), [], []
    for first in range(0, envs, count):
        some = slice(first, first + count)
        memory = None if batch.memory is None else batch.memory[some]
        logits, values = logits_and_values(network, batch.observations[:, some], memory, batch.valid[:, some])
        all_logits.append(logits.unflatten(0, (rows, -1)))
        all_values.append(values.unflatten(0, (rows, -1)))
    return torch.cat(all_logits, 1), torch.cat(all_values, 1)
