"""The update that all ranks make together, with one all-reduce."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from hpcrl.nn import devices
from hpcrl.nn.adam import Adam
from hpcrl.nn.arrays import Floats
from hpcrl.nn.distributed import all_reduce_gradients
from hpcrl.nn.graphs import Graphed, Outputs, Padded
from hpcrl.nn.optim import FlatAdamW, load_weights, weights_of
from hpcrl.rl.device_replay import DeviceReplay
from hpcrl.rl.learning.normaliser import REWARD_SCALE
from hpcrl.rl.model import Model
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Steps
from hpcrl.unizero import cpu, record
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.cpu import gradient
from hpcrl.unizero.learning import schedules
from hpcrl.unizero.learning.batches import Batch
from hpcrl.unizero.learning.losses import TERMS, losses, term_weights
from hpcrl.unizero.networks.model import new_model
from hpcrl.unizero.networks.screens import subtracts_mean
from hpcrl.unizero.networks.transformer import Drop, Dropout, no_dropout
from hpcrl.unizero.tasks.task import Task


class EntropyBonuses:
    """A bonus for each task, whose logarithm Adam moves until the entropy meets its target."""

    RATE, BOUNDS = 1e-3, np.log([0.005, 10])

    def __init__(self, tasks: int) -> None:
        self.logarithms = np.zeros(tasks)
        self._optimiser = Adam(self.logarithms)

    def step(self, excess_entropy: NDArray[np.floating]) -> None:
        self._optimiser.step(excess_entropy, self.RATE)
        self.logarithms[:] = np.clip(self.logarithms, *self.BOUNDS)

    def state(self) -> Tree:
        return {"logarithms": self.logarithms.copy(), **self._optimiser.state()}

    def restore(self, state: Tree) -> None:
        self.logarithms[:] = state["logarithms"]
        self._optimiser.restore(state)


class Learner:
    """Every rank holds the whole model and its target, and all start from the same weights."""

    def __init__(self, config: UniZeroConfig, tasks: Sequence[Task], device: torch.device) -> None:
        self._config, self._tasks = config, tasks
        seed = int(seeds.stream(config.run.seed, "weights").integers(2**63))
        self.model, self.target = (new_model(config.model, tasks, seed, device) for _ in range(2))
        for part in config.learning.freeze:
            getattr(self.model, part).requires_grad_(False)
        self.target.requires_grad_(False)
        pairs = zip(self.model.parameters(), self.target.parameters(), strict=True)
        trained = sorted((pair for pair in pairs if pair[0].requires_grad), key=lambda pair: pair[0].ndim < 2)
        if not trained:
            raise UsageError("learning.freeze leaves nothing to train. Name fewer parts.")
        self.optimiser = FlatAdamW(torch.nn.ParameterList(own for own, _ in trained), betas=(0.9, 0.95))
        # The matrices come first, so that the part that decays is one slice.
        self._matrices = self.optimiser.parameters[: sum(own.numel() for own, _ in trained if own.ndim >= 2)]
        self._target_parameters = self.optimiser.parameters.clone()
        for own, target_weight in trained:
            target_weight.data = self._target_parameters.as_strided(
                own.size(), own.stride(), own.storage_offset()
            )
        self._cpu_networks = [
            (gradient.Network(own), gradient.Network(target_weight)) if cpu.can_run(own) else None
            for own, target_weight in zip(self.model.views, self.target.views, strict=True)
        ]
        self.normalisations = [
            record.first_normalisation(task, subtracts_mean=subtracts_mean(task, config.model))
            for task in tasks
        ]
        self.apply_normalisations()
        self.gave_masks = np.array([task.spaces.masked for task in tasks])  # At any step so far.
        self.bonuses = EntropyBonuses(len(tasks))
        self._terms = np.zeros((len(tasks), len(TERMS)), np.float32)
        self._graphed = None if devices.on_cpu(device) else Graphed(self._add_on_device, device, "the update")
        self._lagged_terms = [devices.Lagged() for _ in tasks]

    @property
    def updates(self) -> int:
        return self.optimiser.steps

    def reward_scale(self, number: int) -> float:
        """The model's rewards and values are a task's times this."""
        return self.normalisations[number][REWARD_SCALE].item()

    def apply_normalisations(self) -> None:
        """Call when `normalisations` have changed."""
        self.model.set_normalisations(self.normalisations)
        self.target.set_normalisations(self.normalisations)

    def entropy_bonus(self, number: int) -> float | None:
        adapts = self._config.loss.adaptive_entropy_updates and self._tasks[number].choices
        return float(np.exp(self.bonuses.logarithms[number])) if adapts else None

    def add_gradient(
        self,
        number: int,
        batch: Batch,
        weight: float,
        drop: Dropout | None = None,
        stored: DeviceReplay | None = None,
    ) -> ArrayLike:
        """Add a task's part of the gradient, and return the value errors of its windows.

        With `stored`, the batch names its observations by slot. On a GPU the errors are still on their way,
        and the terms that `update` gives and acts on are those of the update before.
        """
        settings, share = self._config.loss, weight / len(self._tasks)
        factors = [share * f for f in term_weights(settings, self._tasks[number], self.entropy_bonus(number))]
        if networks := self._cpu_networks[number]:
            self._terms[number], value_errors = gradient.add_gradient(
                *networks, batch, factors, drop, settings.label_smoothing
            )
            return value_errors
        if not self._graphed:
            terms, errors = self._backward(number, batch, drop or no_dropout, torch.tensor(factors))
            self._terms[number] = terms.numpy()
            return errors.numpy()
        step = batch.rewards.size // 8 + 1  # So that the distinct later observations have few sizes.
        later: Any = Padded(batch.later, step * math.ceil(len(batch.later) / step))
        constants = number, drop.on_device() if drop else no_dropout, stored
        terms, errors = self._graphed(*constants, np.array(factors, np.float32), *batch._replace(later=later))
        self._terms[number] = self._lagged_terms[number].read(terms)
        return devices.Download(errors)

    def update(
        self, group: Group, *, stop: bool = False, progress: float = 0.0
    ) -> Steps[tuple[Floats, float, bool]]:
        """Sum, clip and step. Return each task's TERMS, the norm, and whether a rank would stop."""
        settings = self._config.learning
        totals = yield from all_reduce_gradients(group, self.optimiser, np.append(self._terms, stop))
        terms, stop = totals[:-1].astype(np.float32).reshape(self._terms.shape), bool(totals[-1])
        self._terms[:] = 0
        if length := self._config.loss.adaptive_entropy_updates:
            uniform = np.log([task.choices or 1 for task in self._tasks])
            self.bonuses.step(terms[:, -1] - schedules.entropy_share(self.updates, length) * uniform)
        rate = schedules.learning_rate(settings, self.updates, progress)
        self._matrices.mul_(1 - rate * settings.weight_decay)
        norm = self.optimiser.step(rate, max_norm=settings.max_gradient_norm)
        self._target_parameters.lerp_(self.optimiser.parameters, settings.target_rate)
        return terms, norm, stop

    def _add_on_device(
        self, number: int, drop: Drop, stored: DeviceReplay | None, factors: torch.Tensor, *fields: Any
    ) -> Outputs:
        batch = Batch(*fields)
        if stored:
            observations: Any = stored.columns["observation"]
            batch = batch._replace(
                observations=observations[batch.observations], later=observations[batch.later]
            )
        return self._backward(number, batch, drop, factors)

    def _backward(self, number: int, batch: Batch, drop: Drop, factors: torch.Tensor) -> Outputs:
        """Add the gradient of the terms times `factors`, and return the terms and the value errors."""
        views = self.model.views[number], self.target.views[number]
        terms, errors = losses(*views, batch, drop=drop, smoothing=self._config.loss.label_smoothing)
        if terms.requires_grad:  # All that this task uses may be frozen.
            terms.backward(factors)
        return terms.detach(), errors

    def record(self, **notes: Any) -> Model:
        """Return what acting needs."""
        new = record.new_record(self._tasks, self._config.model, weights_of(self.model), self.normalisations)
        masked = self.gave_masks.tolist()
        tasks = [replace(spaces, masked=masked[number]) for number, spaces in enumerate(new.tasks)]
        return replace(new, tasks=tasks, notes=notes)

    def state(self) -> Tree:
        model = self.record(target=weights_of(self.target)).tree()
        return {"model": model, "optimiser": self.optimiser.state(), "entropy_bonuses": self.bonuses.state()}

    def restore(self, state: Tree) -> None:
        saved = Model.from_tree(state["model"])
        load_weights(self.model, saved.weights)
        load_weights(self.target, saved.notes["target"])
        self.normalisations = record.normalisations_of(saved)
        self.apply_normalisations()
        self.gave_masks[:] = [spaces.masked for spaces in saved.tasks]
        self.optimiser.restore(state["optimiser"])
        self.bonuses.restore(state["entropy_bonuses"])
