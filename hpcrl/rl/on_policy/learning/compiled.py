"""The gradient of the `objective` for a dense network, without torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats, Weights
from hpcrl.nn.dense import kernels
from hpcrl.nn.dense.adam import Adam
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy import distributions
from hpcrl.rl.on_policy.learning.objective import (
    ADVANTAGE,
    OLD_LOG_PROB,
    VALUE_TARGET,
    WEIGHT,
    Experience,
    Objective,
)
from hpcrl.rl.on_policy.networks.compiled import CompiledNetwork
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.kernels import kernel
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

MOST_SAMPLES = 512  # In one pass, so that its values stay in the cache.


class CompiledTraining:
    """An `objective.Optimised`."""

    def __init__(self, model: Model, objective: Objective, epsilon: float) -> None:
        self._network, self._objective = CompiledNetwork(model), objective
        self._parameters, self.normalisation = self._network.parameters, self._network.normalisation
        self._optimiser = Adam(self._parameters, epsilon=epsilon)
        self._components, self._outputs = model.spaces.layout.components, model.spaces.outputs
        self._log_std_grad = self._parameters.gradients.get("log_std", np.zeros(0, np.float32))
        self._counting = np.arange(MOST_SAMPLES)
        self._kept: tuple[Floats, Floats, Floats] | None = None

    def evaluate(self, experience: Experience, *, for_one_step: bool) -> tuple[Floats, Floats]:
        observations, shape = experience.observations, experience.valid.shape
        inputs = self._network.inputs(observations.reshape(-1, *observations.shape[2:]))
        self._inputs = [np.ascontiguousarray(inputs[:, : chain.inputs]) for chain in self._network.chains]
        self._actions = experience.actions.reshape(-1, len(self._components))
        masks, steps = experience.masks, len(self._actions)
        self._masks = distributions.NO_MASKS if masks is None else masks.reshape(steps, -1)
        if for_one_step and steps <= MOST_SAMPLES:
            self._kept = (log_probs, _), _, values = self._forward(self._counting[:steps])
            values = np.concatenate([values, self._network.chains[-1](inputs[steps:])[:, -1]])
        else:
            results = [chain(own) for chain, own in zip(self._network.chains, self._inputs, strict=True)]
            (log_probs, _), _ = self._measure(results[0][:steps], np.arange(steps))
            values = np.ascontiguousarray(results[-1][:, -1])
        return log_probs.reshape(shape), values.reshape(-1, shape[1])

    def add_gradient(self, chosen: NDArray[np.int64] | None, targets: Floats) -> list[float]:
        chosen, sums = np.arange(len(self._actions)) if chosen is None else chosen, np.zeros(5)
        for first in range(0, len(chosen), MOST_SAMPLES):
            some = chosen[first : first + MOST_SAMPLES]
            measures, grads, values = self._kept or self._forward(some)
            self._kept = None
            output_grads = _loss_gradient(
                measures, grads, values, targets, first, *self._objective, self._log_std_grad, sums
            )
            self._backward(output_grads)
        *terms, weight = sums.tolist()
        return [total / weight if weight else 0.0 for total in terms]

    def set_entropy_weight(self, weight: float) -> None:
        self._objective = self._objective._replace(entropy_weight=weight)

    def sum_gradients(self, group: Group) -> Loop:
        yield from group.sum(self._parameters.gradient)

    def step(self, rate: float, max_norm: float | None) -> float:
        return self._optimiser.step(rate, max_norm=max_norm)

    def average(self, group: Group, *, with_parameters: bool) -> Loop:
        if with_parameters:  # A copy, so that a checkpoint meanwhile sees no half of a sum.
            self._parameters.vector[:] = yield from group.mean(self._parameters.vector.copy())

    def arrays(self) -> Weights:
        return self._network.arrays()

    def load(self, arrays: Weights) -> None:
        self._network.load(arrays)

    def state(self) -> Tree:
        return self._optimiser.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        self._optimiser.restore(state)

    def _forward(self, chosen: NDArray[np.int64]) -> tuple[Floats, Floats, Floats]:
        """Return `distributions.measure` and the values of some steps, and keep what `_backward` needs."""
        results = []
        for chain, inputs in zip(self._network.chains, self._inputs, strict=True):
            values = chain.batch(len(chosen)).values
            kernels.put_rows(inputs, chosen, values, 0)
            kernels.forward(self._parameters.vector, chain.layers, values)
            results.append(np.empty((len(chosen), chain.outputs), np.float32))
            kernels.take_rows(values, chain.output_row, results[-1])
        return *self._measure(results[0], chosen), np.ascontiguousarray(results[-1][:, -1])

    def _measure(self, results: Floats, chosen: NDArray[np.int64]) -> tuple[Floats, Floats]:
        outputs, log_std = np.ascontiguousarray(results[:, : self._outputs]), self._network.log_std[None]
        return distributions.measure(self._components, outputs, log_std, self._masks, self._actions, chosen)

    def _backward(self, output_grads: Floats) -> None:
        """Add the gradient, given that of the policy's outputs and the value: [N, outputs + 1]."""
        first, count = 0, len(output_grads)
        for chain in self._network.chains:
            values, grads = chain.batch(count)
            own = np.ascontiguousarray(output_grads[:, first : first + chain.outputs])
            kernels.put_rows(own, self._counting[:count], grads, chain.output_row)
            kernels.backward(self._parameters.vector, chain.layers, values, grads, 0)
            kernels.add_weight_gradients(chain.layers, values, grads, self._parameters.gradient)
            first += chain.outputs


@kernel
def _loss_gradient(
    measures: Floats,
    grads: Floats,
    values: Floats,
    targets: Floats,
    first: int,
    clip: float,
    entropy_weight: float,
    value_weight: float,
    is_one_step: bool,
    log_std_grad: Floats,
    sums: NDArray[np.float64],
) -> Floats:
    """Return the loss's gradient [N, outputs + 1] for the steps whose targets begin at `first`.

    It adds to the gradient of the `log_std`, and to `sums`: the weighted terms', and then the weights'.
    """
    outputs = grads.shape[2] - len(log_std_grad)
    result = np.empty((len(values), outputs + 1), np.float32)
    for row in range(len(values)):
        weight, advantage = targets[WEIGHT, first + row], targets[ADVANTAGE, first + row]
        if is_one_step:
            gain = bounded = measures[0, row] * advantage
            by_log_prob = -weight * advantage
        else:  # As precise as the bounds, or rounding would make half of the unclipped gains look clipped.
            ratio = np.exp(np.float64(measures[0, row] - targets[OLD_LOG_PROB, first + row]))
            gain, bounded = ratio * advantage, min(max(ratio, 1 - clip), 1 + clip) * advantage
            by_log_prob = 0.0 if gain > bounded else -weight * gain
        by_entropy = -weight * entropy_weight
        for column in range(grads.shape[2]):
            grad = by_log_prob * grads[0, row, column] + by_entropy * grads[1, row, column]
            if column < outputs:
                result[row, column] = grad
            else:
                log_std_grad[column - outputs] += grad
        error = float(values[row] - targets[VALUE_TARGET, first + row])
        slope = (np.sign(error) if abs(error) > 1 else error) if is_one_step else 2 * error
        result[row, outputs] = weight * value_weight * slope
        sums[0] -= weight * min(gain, bounded)
        sums[1] += weight * measures[1, row]
        sums[2] += weight * (slope * (error - slope / 2) if is_one_step else error * error)
        sums[3] += weight * (gain > bounded)
        sums[4] += weight
    return result
