"""AlphaZero's update (Silver et al. 2018), on positions drawn under the game's symmetries."""

import math
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from hpcrl.alphazero import config
from hpcrl.alphazero.game import Game
from hpcrl.alphazero.learning.batches import Batch
from hpcrl.alphazero.model import stored_model
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn import devices
from hpcrl.nn.distributed import all_reduce_gradients
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.nn.muon import FlatMuon
from hpcrl.nn.optim import load_weights, weights_of
from hpcrl.rl.inference.device import static_sizes
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Steps

CPU_SLICE = 64  # Positions in one pass. Larger ones fall out of a core's cache.


class Learner:
    """A network, its optimiser, and a moving average of its weights.

    `earlier_updates` went into the smaller networks that this one grew from.
    """

    def __init__(self, game: Game, first: Snapshot, settings: config.Trainer, device: torch.device) -> None:
        keep_freed_memory()
        self._game, self._first, self._settings = game, first, settings
        self.earlier_updates = first.updates
        stated_rate = settings.learning_rate
        self._rate = game.networks.learning_rate(first) if stated_rate is None else stated_rate
        self.network = game.networks.module(first).to(device)
        matrices = self.network.hidden_matrices() if settings.muon else []
        self.optimiser = FlatMuon(self.network, matrices, weight_decay=settings.weight_decay)
        self._average = self.optimiser.parameters.clone()
        self._device, self._on_cpu, self._losses = device, devices.on_cpu(device), devices.Lagged()
        self._graphed = Graphed(self._add_gradients_on_device, device, "the update")

    @classmethod
    def restored(cls, game: Game, saved: Tree, settings: config.Trainer, device: torch.device) -> Self:
        learner = cls(game, Snapshot.of_model(saved["model"]), settings, device)
        learner.earlier_updates = saved["earlier_updates"]
        learner.optimiser.restore_by_name(saved["optimiser"])
        load_weights(learner.network, saved["unaveraged"])
        return learner

    def state(self) -> Tree:
        return {
            "model": stored_model(self._game, self.snapshot()),
            "unaveraged": weights_of(self.network),
            "optimiser": self.optimiser.state_by_name(),
            "earlier_updates": self.earlier_updates,
        }

    @property
    def updates(self) -> int:
        return self.earlier_updates + self.optimiser.steps

    def learning_rate(self) -> float:
        """Return the step size. It follows the updates and not the budget, so a run can be extended."""
        settings = self._settings
        warmup = min(1.0, (self.optimiser.steps + 1) / (settings.warmup_updates + 1))
        return self._rate * warmup / math.sqrt(1 + 3 * self.updates / (settings.halve_at or math.inf))

    def snapshot(self) -> Snapshot:
        """Return the network with the moving average of its weights (Polyak averaging)."""
        parameters = self.optimiser.parameters
        newest = parameters.clone()
        parameters.copy_(self._average)
        weights = weights_of(self.network)
        parameters.copy_(newest)
        return replace(self._first, weights=weights, updates=self.updates)

    def update(
        self, batch: Batch, total: int, group: Group, *, diagnose: bool = False
    ) -> Steps[dict[str, float]]:
        """Take one step with the group, whose batches hold `total` positions. Return our batch's metrics.

        On a GPU the losses and the norm are those of the update before.
        """
        settings = self._settings
        weights = 1 / total, settings.value_weight / total
        if self._on_cpu:
            add_gradients = getattr(self.network, "add_gradients_on_cpu", self._add_gradients)
            logits, values = add_gradients(batch, *weights)
            losses = _mean_losses(logits, values, batch)
        else:
            sizes = static_sizes(self.network, batch.inputs)
            logits, values, losses = self._graphed(weights, sizes, *batch)
        yield from all_reduce_gradients(group, self.optimiser)
        norm = self.optimiser.step(self.learning_rate(), max_norm=settings.max_gradient_norm)
        self._average.lerp_(self.optimiser.parameters, 1 / (1 + settings.averaging * self.updates))

        policy_loss, value_loss = losses.tolist() if self._on_cpu else self._losses.read(losses)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss}
        metrics |= {"loss": policy_loss + value_loss, "gradient_norm": norm}
        if diagnose:
            batch = Batch(*(tensor.cpu() for tensor in batch))
            log_policy, values = _log_policy(logits.cpu(), batch.illegal), values.cpu()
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
        sizes = () if self._on_cpu else static_sizes(self.network, batch.inputs)
        logits, values = (output.cpu() for output in self.network(batch.inputs.to(self._device), *sizes))
        log_policy = _log_policy(logits, batch.illegal.cpu())
        if not (log_policy.isfinite().all() and values.isfinite().all()):
            raise Fault(
                f"the network is non-finite after update {self.updates}. Lower trainer.learning_rate."
            )
        return log_policy

    def _add_gradients(
        self, batch: Batch, policy_weight: float, value_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Add the gradient of the weighted sums of the losses, and return the logits and the values."""
        parts = zip(*(tensor.split(CPU_SLICE) for tensor in batch), strict=True)
        outputs = [self._backward(Batch(*part), policy_weight, value_weight) for part in parts]
        all_logits, all_values = zip(*outputs, strict=True)
        return torch.cat(all_logits), torch.cat(all_values)

    def _add_gradients_on_device(
        self, weights: tuple[float, float], sizes: tuple[int, ...], *tensors: Tensor
    ) -> Outputs:
        batch = Batch(*tensors)
        logits, values = self._backward(batch, *weights, *sizes)
        return logits, values, _mean_losses(logits, values, batch)

    def _backward(
        self, batch: Batch, policy_weight: float, value_weight: float, *sizes: int
    ) -> tuple[Tensor, Tensor]:
        logits, values = self.network(batch.inputs, *sizes)
        policy_loss, value_loss = _losses(logits, values, batch)
        (policy_weight * policy_loss + value_weight * value_loss).sum().backward()
        return logits.detach(), values.detach()


def _log_policy(logits: Tensor, illegal: Tensor) -> Tensor:
    return (logits - 1e4 * illegal).log_softmax(1)


def _losses(logits: Tensor, values: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return each position's cross-entropy and squared error."""
    log_policy = _log_policy(logits, batch.illegal)
    return -(batch.policies * log_policy).sum(1), (values - batch.results).square()


def _mean_losses(logits: Tensor, values: Tensor, batch: Batch) -> Tensor:
    return torch.stack([loss.mean() for loss in _losses(logits, values, batch)])
