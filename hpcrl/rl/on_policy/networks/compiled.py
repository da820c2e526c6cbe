"""A dense network on a CPU, without torch. It computes what `plain.BuiltIn` does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn import dense
from hpcrl.nn.arrays import Floats, Parameters, Weights
from hpcrl.nn.dense import kernels
from hpcrl.rl.inference import Future
from hpcrl.rl.model import NORMALISATION, Model, joined
from hpcrl.rl.on_policy.architecture import Architecture

MOST_WEIGHTS = 2**19  # With more, torch is as fast.
MOST_WEIGHTS_ON_THREADS = 2**16  # With more, it is faster on several threads. The kernels have one.


def suits(model: Model, device: str, threads: int | None) -> bool:
    """Tell whether to run a model compiled."""
    size = sum(array.size for array in model.weights.values())
    limit = MOST_WEIGHTS_ON_THREADS if (threads or 1) > 1 else MOST_WEIGHTS
    return device == "cpu" and Architecture.of(model).is_dense and size <= limit


class CompiledNetwork:
    """It is an `Inference`, whose outputs are the policy's and the `log_std` [1, numbers].

    chains: the policy's layers, and then the value's. A lone chain ends in both.
    """

    def __init__(self, model: Model) -> None:
        architecture, self._outputs = Architecture.of(model), model.spaces.outputs
        self.parameters = Parameters(model.weights)
        self.normalisation = {name: array.copy() for name, array in model.normalisation.items()}
        self.log_std = self.parameters.values.get("log_std", np.zeros(0, np.float32))
        activation: Any = architecture.activation
        self.chains = []
        for *hidden, (head, _) in architecture.dense_layers(model.spaces):
            layers = [dense.Layer(activation, name) for name, _ in hidden]
            self.chains.append(dense.Network(self.parameters, [*layers, dense.Layer("linear", head)]))
        self._scaling = [self.normalisation[f"0.{name}"] for name in ("shift", "scale", "limit")]

    def inputs(self, observations: NDArray[Any]) -> Floats:
        """Return observations [N, ...] as the first layer takes them."""
        return kernels.standardised(observations.reshape(len(observations), -1), *self._scaling)

    def submit(self, inputs: NDArray[Any]) -> Future:
        policy, standardised = self.chains[0], self.inputs(inputs)
        if policy.inputs < standardised.shape[1]:
            standardised = np.ascontiguousarray(standardised[:, : policy.inputs])
        return Future((policy(standardised)[:, : self._outputs], self.log_std[None]))

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self.parameters.load(weights)
        for name, array in self.normalisation.items():
            array[...] = weights[NORMALISATION + name]

    def arrays(self) -> Weights:
        """Return views, which the next update changes."""
        return joined(self.parameters.values, self.normalisation)
