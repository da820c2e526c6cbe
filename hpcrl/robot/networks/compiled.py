"""SAC's dense networks on a CPU, without torch. They compute what those of `plain` do."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from hpcrl.nn import dense
from hpcrl.nn.arrays import Floats, Parameters, Weights
from hpcrl.nn.dense import kernels
from hpcrl.rl.inference import Future
from hpcrl.rl.model import NORMALISATION, Model
from hpcrl.robot.networks.architecture import CRITICS, Architecture


def chain(architecture: Architecture, network: str, parameters: Parameters) -> dense.Network:
    """Return the policy or one of the CRITICS."""
    *hidden, head = architecture.layer_names(network)
    if network in CRITICS and architecture.residual_width:
        embed, widen, narrow = hidden
        layers = [
            dense.Layer("linear", embed),
            dense.Layer("rms_norm"),
            dense.Layer("relu", widen),
            dense.Layer("linear", narrow, is_residual=True),
            dense.Layer("rms_norm"),
        ]
    else:
        layers = [dense.Layer("relu", name) for name in hidden]
    return dense.Network(parameters, [*layers, dense.Layer("linear", head)])


def with_prefix(weights: Mapping[str, NDArray[Any]], *prefixes: str) -> Weights:
    return {name: array for name, array in weights.items() if name.startswith(prefixes)}


def standardised(observations: NDArray[Any], normalisation: Weights) -> Floats:
    """Return observations [N, inputs] as the first layers take them."""
    return kernels.standardised(
        observations, normalisation["0.shift"], normalisation["0.scale"], normalisation["0.limit"]
    )


class CompiledActing:
    """The policy's network as an `Inference`."""

    def __init__(self, model: Model) -> None:
        self._parameters = Parameters(with_prefix(model.weights, "policy."))
        self._network = chain(Architecture.of(model), "policy", self._parameters)
        self._normalisation = dict(model.normalisation)

    def submit(self, inputs: NDArray[Any]) -> Future:
        return Future((self._network(standardised(inputs, self._normalisation)),))

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._parameters.load(weights)
        self._normalisation = {name: weights[NORMALISATION + name] for name in self._normalisation}
