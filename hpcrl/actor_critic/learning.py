"""Training methods. Each turns a network and a batch into a loss and some statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.actor_critic import returns
from hpcrl.actor_critic.config import LearningSettings

# With fewer numbers than this in a row of a batch, a second call for the bootstrap costs more than it saves.
SMALL_OBSERVATIONS = 2**14
MIN_PROBABILITY = 1e-6  # Added inside every logarithm.
TERMS = ("policy_loss", "entropy", "value_loss")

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
    """Sum the policy, entropy and Huber value terms over the valid steps, and divide by B."""
    steps, envs = batch.actions.shape
    logits, values, with_bootstrap = _forward(network, batch.observations)
    probs, actions = logits.softmax(1), batch.actions.reshape(-1, 1)
    log_probs = (probs + MIN_PROBABILITY).log()
    ratios = probs.detach().gather(1, actions).view(steps, envs) / batch.behaviour
    inputs = batch.rewards, batch.discounts, with_bootstrap.view(steps + 1, envs), ratios, batch.valid
    estimates = estimate(*(tensor.numpy(force=True) for tensor in inputs), *caps)
    targets, advantages = (torch.from_numpy(array).flatten().to(values.device) for array in estimates)

    policy_losses = -advantages * log_probs.gather(1, actions)[:, 0]
    entropies = -(probs * log_probs).sum(1)
    value_losses = functional.huber_loss(values, targets, reduction="none")
    valid = batch.valid.flatten().float()
    sums = torch.stack([policy_losses, entropies, value_losses]) @ valid
    loss = sums @ sums.new_tensor([1, -settings.entropy_weight, settings.value_weight]) / envs
    means = sums.detach() / valid.sum().clamp(min=1)
    return loss, dict(zip(TERMS, means.tolist(), strict=True))


def _forward(network: nn.Module, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return logits [T * B, A] and values [T * B], and detached values [(T + 1) * B] with the bootstrap."""
    if observations[0].numel() < SMALL_OBSERVATIONS:
        logits, values = network(observations.flatten(0, 1))
        envs = observations.shape[1]
        return logits[:-envs], values[:-envs], values.detach().contiguous()
    with torch.no_grad():  # The backward pass need not visit the last row.
        _, bootstrap = network(observations[-1])
    logits, values = network(observations[:-1].flatten(0, 1))
    return logits, values, torch.cat([values.detach(), bootstrap])
