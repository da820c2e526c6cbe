"""The `objective` and the policy's distribution in plain torch. Nothing here reads a tensor on the host."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.envs.actions import CHOICE, KIND, NUMBER, OUTPUT, ActionLayout
from hpcrl.rl.on_policy.distributions import LOG_SQRT_2PI
from hpcrl.rl.on_policy.learning.objective import Objective

FORBIDDEN_LOGIT = -1e9  # Minus infinity would make the entropy NaN.


class Distribution(nn.Module):
    """What `distributions` has as kernels. Discrete components are padded to the size of the largest."""

    logit_columns: Tensor  # [discrete, values] among the outputs, after which come a zero and the padding
    mask_columns: Tensor
    mean_columns: Tensor
    discrete: Tensor  # The columns of the actions that are discrete,
    numbers: Tensor  # and the others.

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        is_number = layout.components[:, KIND] == NUMBER
        discrete, zero, padding = layout.components[~is_number].tolist(), layout.outputs, layout.outputs + 1
        columns = [
            [*range(first, first + size)] if kind == CHOICE else [zero, first]
            for kind, first, size, _ in discrete
        ]
        logit_columns = np.full((len(columns), max(map(len, columns), default=0)), padding)
        for row, own in enumerate(columns):
            logit_columns[row, : len(own)] = own
        mask_columns = layout.mask_starts[:, None] + np.arange(logit_columns.shape[1])
        buffers = {
            "logit_columns": logit_columns,
            "mask_columns": np.where(logit_columns == padding, 0, mask_columns),
            "mean_columns": layout.components[is_number, OUTPUT],
            "discrete": np.flatnonzero(~is_number),
            "numbers": np.flatnonzero(is_number),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array))
        self._is_one_choice = layout.components[:, KIND].tolist() == [CHOICE]

    def logits(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Return the logits [N, discrete, values], with none for what the masks [N, entries] forbid."""
        if self._is_one_choice:
            logits = outputs.unsqueeze(1)
        else:
            zeros = torch.zeros_like(outputs[:, :1])
            logits = torch.cat([outputs, zeros, zeros + FORBIDDEN_LOGIT], 1)[:, self.logit_columns]
        return logits if masks is None else logits.masked_fill(~masks[:, self.mask_columns], FORBIDDEN_LOGIT)

    def forward(
        self, outputs: Tensor, log_std: Tensor | None, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the actions' log probabilities and the entropies, both [N]."""
        log_probs = entropies = outputs.new_zeros(len(outputs))
        if len(self.discrete):
            logarithms = self.logits(outputs, masks).log_softmax(2)
            log_probs = logarithms.gather(2, actions[:, self.discrete].long().unsqueeze(2)).sum((1, 2))
            entropies = -(logarithms.exp() * logarithms).sum((1, 2))
        if log_std is not None:
            distances = (actions[:, self.numbers] - outputs[:, self.mean_columns]) / log_std.exp()
            log_probs = log_probs - (0.5 * distances.square() + log_std + LOG_SQRT_2PI).sum(1)
            entropies = entropies + (0.5 + log_std + LOG_SQRT_2PI).sum()
        return log_probs, entropies


def loss(
    log_probs: Tensor, entropies: Tensor, values: Tensor, targets: Tensor, objective: Objective
) -> tuple[Tensor, Tensor]:
    """Return the loss of N steps with their targets [4, N], and the weighted means of its TERMS."""
    old_log_probs, advantages, value_targets, weights = targets
    if objective.is_one_step:
        gains = bounded = log_probs * advantages
        errors = functional.huber_loss(values, value_targets, reduction="none")
    else:
        ratios = (log_probs - old_log_probs).exp()
        gains = ratios * advantages
        bounded = ratios.clamp(1 - objective.clip, 1 + objective.clip) * advantages
        errors = functional.mse_loss(values, value_targets, reduction="none")
    terms = [-torch.minimum(gains, bounded), entropies, errors, (gains > bounded).to(values.dtype)]
    sums = (torch.stack(terms) * weights).sum(1)
    total = sums[0] - objective.entropy_weight * sums[1] + objective.value_weight * sums[2]
    return total, sums.detach() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
