"""PQN (Gallici et al. 2025, arXiv:2407.04811): Q-learning on lambda-returns, without a target network.

A Q-value is the network's value plus its output for that action, the advantage. So the likeliest action is
the greedy one. Each is fitted on its own, as in VA-learning (Tang et al. 2023, arXiv:2305.18161).
"""

from typing import Any

import torch
from torch import Tensor

from hpcrl.nn.graphs import Outputs
from hpcrl.rl.on_policy.learning.objective import VALUE_TARGET, WEIGHT
from hpcrl.rl.on_policy.learning.plain import TorchTraining


class QTraining(TorchTraining):
    """An `objective.Optimised` for Discrete actions, whose statistics are the Q_TERMS."""

    def _state_values(self, outputs: Tensor, values: Tensor, valid: Tensor, masks: Tensor | None) -> Tensor:
        """Return the highest allowed Q-values. Where no action was taken, no mask says what is allowed."""
        if masks is None:
            return values + outputs.amax(2)
        highest = values[:-1] + outputs[:-1].masked_fill(~masks, -torch.inf).amax(2)
        return torch.cat([torch.where(valid, highest, values[:-1]), values[-1:]])

    def _add_gradient(self, targets: Tensor, *fields: Any) -> Outputs:
        observations, actions, valid, _, memory = fields
        outputs, values = self.network.unroll(observations, None if memory is None else memory[0], valid)
        advantages = outputs.gather(1, actions.flatten(0, 1).long()).squeeze(1)
        errors, weights = targets[VALUE_TARGET] - values, targets[WEIGHT]
        total = weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
        # While all values rise, the rise would go to whichever action is taken most, and lock it in.
        centred = (errors - (errors * weights).sum() / total).detach()
        terms = [(advantages - centred).square(), errors.square(), values + advantages]
        sums = (torch.stack(terms) * weights).sum(1)
        (sums[0] + self._objective.value_weight * sums[1]).backward()
        return (sums.detach() / total,)
