"""AlphaZero's update (Silver et al. 2018), on positions drawn under the board's symmetries."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hpcrl.gomoku import config
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.network.model import torch_network
from hpcrl.gomoku.network.planes import encode_batch, stone_planes, symmetries
from hpcrl.gomoku.network.weights import Weights, architecture_of
from hpcrl.nn.distributed import all_reduce_gradients
from hpcrl.nn.heap import keep_freed_memory
from hpcrl.nn.muon import FlatMuon
from hpcrl.nn.optim import weights_of
from hpcrl.rl.replay import Rows
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.world import Steps

# Adam moves each weight alike, so a wider layer needs smaller steps, and so does a 3x3 convolution.
RATE_TIMES_CHANNELS, LINE_RATE_TIMES_CHANNELS = 0.05, 0.2
CPU_SLICE = 64  # Positions in one pass. Larger ones fall out of a core's cache.


@dataclass(frozen=True)
class Batch:
    planes: Tensor  # [B, C, size, size]
    policies: Tensor  # [B, A]
    results: Tensor  # [B], for the mover


def make_batch(rows: Rows, turns: np.ndarray, rules: Rules, input_planes: int, device: torch.device) -> Batch:
    """Show each stored position, and its policy, under the symmetry that `turns` [B] picks."""
    count, area = rows["stones"].shape
    size = rules.width
    chosen = symmetries(size, size)[turns]
    planes = np.empty((count, input_planes, area), np.float32)
    encode_batch(layout_of(rules), rows["stones"], rows["ply"], chosen, planes)
    policies = np.take_along_axis(rows["policy"], chosen, axis=1)
    arrays = planes.reshape(count, -1, size, size), policies, rows["result"]
    return Batch(*(torch.from_numpy(array).to(device).float() for array in arrays))


class Learner:
    def __init__(self, weights: Weights, settings: config.Trainer, device: torch.device) -> None:
        keep_freed_memory()
        self._settings = settings
        shape = architecture_of(weights)
        by_width = (LINE_RATE_TIMES_CHANNELS if shape.lines else RATE_TIMES_CHANNELS) / shape.channels
        self._rate = by_width if settings.learning_rate is None else settings.learning_rate
        self.network = torch_network(weights).to(device)
        matrices = self.network.hidden_matrices() if settings.muon else []
        self.optimiser = FlatMuon(self.network, matrices, weight_decay=settings.weight_decay)
        self._average = self.optimiser.parameters.clone()

    def learning_rate(self) -> float:
        """It depends on the updates so far and not on the budget, so a run can be extended."""
        settings, steps = self._settings, self.optimiser.steps
        warmth = min(1.0, (steps + 1) / (settings.warmup_updates + 1))
        return self._rate * warmth / math.sqrt(1 + 3 * steps / (settings.halve_at or math.inf))

    def averaged_weights(self) -> Weights:
        """The average is free of the last updates' noise, as if the rate had just fallen to zero."""
        parameters = self.optimiser.parameters
        newest = parameters.clone()
        parameters.copy_(self._average)
        weights = weights_of(self.network)
        parameters.copy_(newest)
        return weights

    def update(
        self, batch: Batch, total: int, group: Group, *, diagnose: bool = False
    ) -> Steps[dict[str, float]]:
        """Take one step with the group, whose batches hold `total` positions. Returns figures on ours."""
        count, settings = len(batch.results), self._settings
        size = CPU_SLICE if batch.planes.is_cpu else count
        outputs = []
        for part in (slice(start, start + size) for start in range(0, count, size)):
            log_policy, values = self._predict(batch.planes[part])
            policy_loss = -(batch.policies[part] * log_policy).sum(1)
            value_loss = (values - batch.results[part]).square()
            ((policy_loss + settings.value_weight * value_loss).sum() / total).backward()
            outputs.append([tensor.detach() for tensor in (log_policy, values, policy_loss, value_loss)])
        yield from all_reduce_gradients(group, self.optimiser)
        norm = self.optimiser.step(self.learning_rate(), max_norm=settings.max_gradient_norm)
        self._average.lerp_(self.optimiser.parameters, 1 / (1 + settings.averaging * self.optimiser.steps))

        log_policy, values, policy_loss, value_loss = map(torch.cat, zip(*outputs, strict=True))
        figures = {"policy_loss": float(policy_loss.mean()), "value_loss": float(value_loss.mean())}
        figures |= {"loss": sum(figures.values()), "gradient_norm": norm}
        if diagnose:
            policy, spread = log_policy.exp(), float(batch.results.var(correction=0))
            figures["entropy"] = -float((policy * log_policy).sum(1).mean())
            figures["kl"] = float((policy * (log_policy - self.sound_log_policy(batch.planes))).sum(1).mean())
            if spread:
                figures["explained_variance"] = 1 - float((batch.results - values).var(correction=0)) / spread
        return figures

    @torch.no_grad()
    def sound_log_policy(self, planes: Tensor) -> Tensor:
        """Raise if the network has diverged. Weights can be finite and still overflow."""
        log_policy, values = self._predict(planes)
        if not (log_policy.isfinite().all() and values.isfinite().all()):
            raise Fault(
                f"the network is non-finite after update {self.optimiser.steps}. Lower trainer.learning_rate."
            )
        return log_policy

    def _predict(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self.network(planes)
        taken = (planes[:, 0] + planes[:, stone_planes(planes.shape[1]) // 2 - 1]).flatten(1)
        return (logits - 1e4 * taken).log_softmax(1), values
