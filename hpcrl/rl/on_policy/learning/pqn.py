"""PQN (Gallici et al. 2025, arXiv:2407.04811): Q-learning on lambda-returns, without a target network.

A Q-value is the network's value plus its output for that action, the advantage. So the likeliest action is
the greedy one. Each is fitted on its own, as in VA-learning (Tang et al. 2023, arXiv:2305.18161).
"""

from typing import Any

import torch
from torch import Tensor

from hpcrl.nn.graphs import Outputs
from hpcrl.rl.on_policy.learning.objective import Experience
from hpcrl.rl.on_policy.learning.plain import TorchTraining


class QTraining(TorchTraining):
    """An `objective.Optimised` for Discrete actions, whose statistics are the Q_TERMS.

    A minibatch has whole rollouts, so that one forward pass gives both their returns and their gradient.
    The rows of its targets are the rewards, the discounts, those times lambda, and the weights.
    """

    def hold(self, experience: Experience) -> None:
        """Take a batch, in place of `evaluate`."""
        *steps, memory, self._frames = self.take(experience)
        self._fields = [*steps, None if memory is None else memory[None]]

    def _add_gradient(self, targets: Tensor, *fields: Any) -> Outputs:
        observations, actions, valid, masks, memory = fields
        rewards, discounts, traces, weights = targets.view(4, *valid.shape)
        outputs, values = self.network.unroll(observations, None if memory is None else memory[0], valid)
        outputs, values = outputs.unflatten(0, observations.shape[:2]), values.view(observations.shape[:2])
        with torch.no_grad():
            best = values + _highest(outputs, valid, masks)
            returns = _lambda_returns(rewards, discounts, traces, best, valid)
        advantages, errors = outputs[:-1].gather(2, actions.long()).squeeze(2), returns - values[:-1]
        total = weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
        # While all values rise, the rise would go to whichever action is taken most, and lock it in.
        centred = (errors - (errors * weights).sum() / total).detach()
        terms = [(advantages - centred).square(), errors.square(), values[:-1] + advantages]
        sums = (torch.stack(terms) * weights).sum((1, 2))
        (sums[0] + self._objective.value_weight * sums[1]).backward()
        return (sums.detach() / total,)


def _highest(advantages: Tensor, valid: Tensor, masks: Tensor | None) -> Tensor:
    """Return the highest allowed advantages [T + 1, B], or 0 where no mask says what is allowed."""
    if masks is None:
        return advantages.amax(2)
    highest = torch.where(valid, advantages[:-1].masked_fill(~masks, -torch.inf).amax(2), 0)
    return torch.cat([highest, torch.zeros_like(highest[:1])])


def _lambda_returns(
    rewards: Tensor, discounts: Tensor, traces: Tensor, best: Tensor, valid: Tensor
) -> Tensor:
    """Return the targets of `returns.gae`, without leaving the device."""
    errors, traces = (rewards + discounts * best[1:] - best[:-1]) * valid, traces * valid
    for t in range(len(errors) - 2, -1, -1):
        errors[t].addcmul_(traces[t], errors[t + 1])
    return best[:-1] + errors
