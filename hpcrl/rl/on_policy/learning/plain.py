"""The gradient of the `objective` by torch's autograd, for any network and device."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.nn import devices
from hpcrl.nn.arrays import Floats, Weights
from hpcrl.nn.distributed import all_reduce_gradients, all_reduce_mean
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.nn.optim import FlatAdamW
from hpcrl.rl.model import NORMALISATION, Model, joined
from hpcrl.rl.on_policy.learning.loss import Distribution, loss
from hpcrl.rl.on_policy.learning.objective import Experience, Objective
from hpcrl.rl.on_policy.networks.plain import Own, build_network
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

NUMBERS_PER_CALL = 2**23  # Of observations. More screens than this at once would take gigabytes.
SMALL_ROW = 2**14  # With fewer numbers in a row of a batch, a call for the bootstrap alone saves nothing.


class TorchTraining:
    """An `objective.Optimised`. On a GPU, the means and the norm are those of the gradient before."""

    def __init__(self, model: Model, objective: Objective, epsilon: float, device: torch.device) -> None:
        self.network, self.device = build_network(model, device).train(), device
        weight: Any = torch.tensor(objective.entropy_weight, device=device)  # So that a graph sees it change.
        self._entropy_weight, self._objective = weight, objective._replace(entropy_weight=weight)
        self.normalisation = {name: array.copy() for name, array in model.normalisation.items()}
        self._distribution = Distribution(model.spaces.layout).to(device)
        self._optimiser = FlatAdamW(self.network, epsilon=epsilon)
        tensors = self.network.state_dict(keep_vars=True)
        self._weights = {name: tensors[name] for name in model.weights}
        self._buffers = {name: tensors[NORMALISATION + name] for name in self.normalisation}
        buffers = (tensor for name, tensor in self.network.named_buffers() if name in self._weights)
        self._statistics = [tensor for tensor in buffers if tensor.is_floating_point()]
        self._kept: tuple[Tensor, Tensor, Tensor] | None = None
        self._is_own = isinstance(self.network, Own)  # Its class decides the order of its parameters.
        self._fields: list[Any] = []  # Of the batch, as `_measure` takes them.
        self._frames: Tensor | None = None
        self._graphed, self._means = None, devices.Lagged()
        if not devices.on_cpu(device):  # A user's code may do things that a CUDA graph would drop.
            self._graphed = Graphed(self._add_gradient, device, "the update", capture=not self._is_own)

    def take(self, experience: Experience) -> list[Any]:
        """Bring the network's normalisation up to date, and return a batch's fields on the device."""
        for name, array in self.normalisation.items():
            self._buffers[name].copy_(torch.from_numpy(array))
        return [None if array is None else torch.from_numpy(array).to(self.device) for array in experience]

    def evaluate(self, experience: Experience, *, for_one_step: bool) -> tuple[Floats, Floats]:
        observations, actions, valid, masks, memory, self._frames = self.take(experience)
        has_one_pass = for_one_step and (memory is not None or observations[0].numel() < SMALL_ROW)
        steps = observations if has_one_pass else observations[:-1], actions, valid, masks
        if memory is None:  # Each step is then a sequence of its own.
            self._fields = [*(None if field is None else field.flatten(0, 1)[None] for field in steps), None]
        else:
            self._fields = [*steps, memory[None]]
        if for_one_step:  # As in the gradient's pass, so that a batch norm sees the same.
            with torch.set_grad_enabled(not self._graphed):
                measures = log_probs, _, values = self._measure(*self._fields)
            self._kept = None if self._graphed else measures
            if not has_one_pass:
                with torch.no_grad():  # The backward pass need not visit the last row.
                    values = torch.cat([values, self.network(observations[-1])[1]])
            values = values.view(-1, valid.shape[1])
        else:
            with torch.no_grad():
                outputs, values = self._all_outputs(observations, memory, valid)
                log_probs, _ = self._log_probs(outputs[:-1].flatten(0, 1), actions, masks)
        return np.asarray(devices.Download(log_probs.view(valid.shape))), np.asarray(devices.Download(values))

    def add_gradient(self, chosen: NDArray[np.int64] | None, targets: Floats) -> list[float]:
        fields = self._fields
        if chosen is not None:
            numbers = devices.to_device(chosen, self.device)
            fields = [None if field is None else _columns(field, numbers) for field in fields]
            fields[0] = self._whole(fields[0])
        if self._graphed:
            return self._means.read(self._graphed(targets, *fields)[0])
        return self._add_gradient(torch.from_numpy(targets), *fields)[0].tolist()

    def set_entropy_weight(self, weight: float) -> None:
        self._entropy_weight.fill_(weight)

    def sum_gradients(self, group: Group) -> Loop:
        yield from all_reduce_gradients(group, self._optimiser)

    def step(self, rate: float, max_norm: float | None) -> float:
        return self._optimiser.step(rate, max_norm=max_norm)

    def average(self, group: Group, *, with_parameters: bool) -> Loop:
        parameters = [self._optimiser.parameters] if with_parameters else []
        yield from all_reduce_mean(group, [*parameters, *self._statistics])

    def arrays(self) -> Weights:
        weights = {name: tensor.numpy(force=True) for name, tensor in self._weights.items()}
        return joined(weights, self.normalisation)

    def load(self, arrays: Weights) -> None:
        self.network.load(arrays)
        for name, array in self.normalisation.items():
            array[...] = arrays[NORMALISATION + name]

    def state(self) -> Tree:
        return self._optimiser.state() if self._is_own else self._optimiser.state_by_name()

    def restore(self, state: Mapping[str, Any]) -> None:
        (self._optimiser.restore if self._is_own else self._optimiser.restore_by_name)(state)

    def _add_gradient(self, targets: Tensor, *fields: Any) -> Outputs:
        log_probs, entropies, values = self._kept or self._measure(*fields)
        self._kept = None
        total, means = loss(log_probs, entropies, values[: len(log_probs)], targets, self._objective)
        total.backward()
        return (means,)

    def _measure(
        self,
        observations: Tensor,
        actions: Tensor,
        valid: Tensor,
        masks: Tensor | None,
        memory: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log probabilities, the entropies and the values [T * B] of steps [T, B, ...].

        If the observations go on with the bootstrap's, so do the values.
        """
        outputs, values = self.network.unroll(observations, None if memory is None else memory[0], valid)
        return *self._log_probs(outputs[: valid.numel()], actions, masks), values

    def _log_probs(self, outputs: Tensor, actions: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor]:
        flat_masks = None if masks is None else masks.flatten(0, 1)
        return self._distribution(outputs, self.network.log_std, actions.flatten(0, 1), flat_masks)

    def _all_outputs(
        self, observations: Tensor, memory: Tensor | None, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return outputs [T + 1, B, outputs] and values [T + 1, B], for some environments at a time."""
        rows, envs = observations.shape[:2]
        count = max(1, NUMBERS_PER_CALL // (rows * math.prod(self.network.spaces.input_shape)))
        all_outputs, all_values = [], []
        for first in range(0, envs, count):
            some = slice(first, first + count)
            own_memory = None if memory is None else memory[some]
            outputs, values = self.network.unroll(
                self._whole(observations[:, some]), own_memory, valid[:, some]
            )
            all_outputs.append(outputs.unflatten(0, (rows, -1)))
            all_values.append(values.unflatten(0, (rows, -1)))
        return torch.cat(all_outputs, 1), torch.cat(all_values, 1)

    def _whole(self, observations: Tensor) -> Tensor:
        """Return some of the batch's observations [T, B, ...], with any frames put together."""
        if self._frames is None:
            return observations
        frames = self._frames.index_select(0, observations.flatten())
        return frames.view(*observations.shape[:2], *self.network.spaces.input_shape)


def _columns(field: Tensor, chosen: Tensor) -> Tensor:
    """Return `field[:, chosen]`. Selecting along the first axis is several times as fast."""
    return field[0].index_select(0, chosen).unsqueeze(0) if len(field) == 1 else field.index_select(1, chosen)
