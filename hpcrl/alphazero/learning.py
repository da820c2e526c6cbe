"""AlphaZero's update (Silver et al. 2018), on positions drawn under the game's symmetries."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpcrl.alphazero import config
from hpcrl.alphazero.game import Game
from hpcrl.nn.distributed import all_reduce_gradients
from hpcrl.nn.heap import keep_freed_memory
from hpcrl.nn.muon import FlatMuon
from hpcrl.nn.optim import weights_of
from hpcrl.rl.inference import Weights
from hpcrl.rl.replay import Rows
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.world import Steps

CPU_SLICE = 64  # Positions in one pass. Larger ones fall out of a core's cache.


class Batch(NamedTuple):
    inputs: Tensor  # [B, ...]
    policies: Tensor  # [B, A]
    illegal: Tensor  # [B, A]: 1 for a move that cannot be played
    results: Tensor  # [B], for the mover


def make_batch(game: Game, rows: Rows, symmetries: np.ndarray, device: torch.device) -> Batch:
    """Return stored positions and their policies, each under the symmetry that `symmetries` [B] picks."""
    arrays = *game.examples(rows, symmetries), rows["result"]
    return Batch(*(torch.from_numpy(array).to(device).float() for array in arrays))


class Learner:
    """The network, its optimiser, and a moving average of its weights."""

    def __init__(self, game: Game, weights: Weights, settings: config.Trainer, device: torch.device) -> None:
        keep_freed_memory()
        self._settings = settings
        self._rate = game.learning_rate if settings.learning_rate is None else settings.learning_rate
        self.network = game.network(weights).to(device)
        matrices = self.network.hidden_matrices() if settings.muon else []
        self.optimiser = FlatMuon(self.network, matrices, weight_decay=settings.weight_decay)
        self._average = self.optimiser.parameters.clone()

    def learning_rate(self) -> float:
        """Return the step size. It follows the updates and not the budget, so a run can be extended."""
        settings, steps = self._settings, self.optimiser.steps
        warmup = min(1.0, (steps + 1) / (settings.warmup_updates + 1))
        return self._rate * warmup / math.sqrt(1 + 3 * steps / (settings.halve_at or math.inf))

    def averaged_weights(self) -> Weights:
        """Return the moving average of the weights (Polyak averaging)."""
        parameters = self.optimiser.parameters
        newest = parameters.clone()
        parameters.copy_(self._average)
        weights = weights_of(self.network)
        parameters.copy_(newest)
        return weights

    def update(
        self, batch: Batch, total: int, group: Group, *, diagnose: bool = False
    ) -> Steps[dict[str, float]]:
        """Take one step with the group, whose batches hold `total` positions. Return our batch's metrics."""
        count, settings = len(batch.results), self._settings
        size = CPU_SLICE if batch.inputs.is_cpu else count
        outputs = []
        for part in (slice(start, start + size) for start in range(0, count, size)):
            log_policy, values = self._predict(batch.inputs[part], batch.illegal[part])
            policy_loss = -(batch.policies[part] * log_policy).sum(1)
            value_loss = (values - batch.results[part]).square()
            ((policy_loss + settings.value_weight * value_loss).sum() / total).backward()
            outputs.append([tensor.detach() for tensor in (log_policy, values, policy_loss, value_loss)])
        yield from all_reduce_gradients(group, self.optimiser)
        norm = self.optimiser.step(self.learning_rate(), max_norm=settings.max_gradient_norm)
        self._average.lerp_(self.optimiser.parameters, 1 / (1 + settings.averaging * self.optimiser.steps))

        log_policy, values, policy_loss, value_loss = map(torch.cat, zip(*outputs, strict=True))
        metrics = {"policy_loss": float(policy_loss.mean()), "value_loss": float(value_loss.mean())}
        metrics |= {"loss": sum(metrics.values()), "gradient_norm": norm}
        if diagnose:
            policy, variance = log_policy.exp(), float(batch.results.var(correction=0))
            metrics["entropy"] = -float((policy * log_policy).sum(1).mean())
            metrics["kl"] = float((policy * (log_policy - self.finite_log_policy(batch))).sum(1).mean())
            if variance:
                metrics["explained_variance"] = (
                    1 - float((batch.results - values).var(correction=0)) / variance
                )
        return metrics

    @torch.no_grad()
    def finite_log_policy(self, batch: Batch) -> Tensor:
        """Return the log policy [B, A], or raise if the network has diverged, even with finite weights."""
        log_policy, values = self._predict(batch.inputs, batch.illegal)
        if not (log_policy.isfinite().all() and values.isfinite().all()):
            raise Fault(
                f"the network is non-finite after update {self.optimiser.steps}. Lower trainer.learning_rate."
            )
        return log_policy

    def _predict(self, inputs: Tensor, illegal: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self.network(inputs)
        return (logits - 1e4 * illegal).log_softmax(1), values
