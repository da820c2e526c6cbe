"""PQN (Gallici et al. 2025, arXiv:2407.04811): Q-learning on lambda-returns, without a target network.

The network's outputs are Q-values, so the likeliest action is the greedy one. Its value is fitted to the
same returns.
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
            return outputs.amax(2)
        highest = outputs[:-1].masked_fill(~masks, -torch.inf).amax(2)
        return torch.cat([torch.where(valid, highest, values[:-1]), values[-1:]])

    def _add_gradient(self, targets: Tensor, *fields: Any) -> Outputs:
        observations, actions, valid, _, memory = fields
        outputs, values = self.network.unroll(observations, None if memory is None else memory[0], valid)
        taken = outputs.gather(1, actions.flatten(0, 1).long()).squeeze(1)
        returns, weights = targets[VALUE_TARGET], targets[WEIGHT]
        terms = [(taken - returns).square(), (values - returns).square(), taken]
        sums = (torch.stack(terms) * weights).sum(1)
        (sums[0] + self._objective.value_weight * sums[1]).backward()
        return (sums.detach() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny),)
