"""Small dense networks on a CPU, compiled, and without torch. Their weights have torch's names and shapes."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hpcrl.nn.arrays import Floats, Parameters
from hpcrl.nn.dense import kernels
from hpcrl.nn.simd import LANES

Kind = Literal["linear", "relu", "tanh", "rms_norm"]
_KINDS = {"linear": kernels.LINEAR, "relu": kernels.RELU, "tanh": kernels.TANH, "rms_norm": kernels.RMS_NORM}
_ALIGNMENT = 64  # Bytes: a row, and a cache line.


class Layer(NamedTuple):
    """A linear layer with its activation, whose weights are NAME.weight and NAME.bias; or a norm.

    A residual layer adds the inputs of the last norm to its outputs.
    """

    kind: Kind
    name: str = ""
    is_residual: bool = False


class Batch(NamedTuple):
    """Room for a batch in a network. See `kernels`."""

    values: Floats
    grads: Floats


class Network:
    """A chain of layers, as the table that the kernels take. Its inputs are the first rows."""

    def __init__(self, parameters: Parameters, layers: Sequence[Layer]) -> None:
        self.parameters = parameters
        self.inputs = width = parameters.values[f"{layers[0].name}.weight"].shape[1]
        table, source, rows, before_norm = [], 0, width, -1
        for kind, name, is_residual in layers:
            if kind == "rms_norm":
                outputs, places, before_norm = width, (0, 0), source
            else:
                outputs = len(parameters.values[f"{name}.bias"])
                places = parameters.places[f"{name}.weight"], parameters.places[f"{name}.bias"]
            table.append(
                (_KINDS[kind], width, outputs, *places, source, rows, before_norm if is_residual else -1)
            )
            source, rows, width = rows, rows + outputs + (kind == "rms_norm"), outputs
        self.layers = np.array(table, np.int64)
        self.outputs, self.output_row = width, source
        self._rows = rows | 1  # With a multiple of 64, the blocks would crowd into a few sets of the cache.
        self._batches: dict[int, Batch] = {}
        self._block = _aligned_zeros((1, self._rows, LANES))  # For calls, so that they disturb no batch.

    def batch(self, samples: int) -> Batch:
        """Return room for so many samples. It is the same room each time."""
        blocks = math.ceil(samples / LANES)
        if blocks not in self._batches:
            self._batches[blocks] = Batch(*(_aligned_zeros((blocks, self._rows, LANES)) for _ in range(2)))
        return self._batches[blocks]

    def __call__(self, inputs: Floats) -> Floats:
        """Return the outputs [N, outputs] of inputs [N, inputs]. A sample's bits depend on no other's."""
        outputs = np.empty((len(inputs), self.outputs), np.float32)
        kernels.evaluate(self.parameters.vector, self.layers, inputs, self._block, outputs)
        return outputs


def initial_layer(
    name: str, inputs: int, outputs: int, gain: float, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return a layer's weights, which are normal with the deviation gain / sqrt(inputs), and zero biases."""
    weight = rng.standard_normal((outputs, inputs), np.float32) * np.float32(gain / math.sqrt(inputs))
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(outputs, np.float32)}


def _aligned_zeros(shape: tuple[int, ...]) -> Floats:
    room = np.zeros(math.prod(shape) + _ALIGNMENT // 4, np.float32)
    start = -room.ctypes.data % _ALIGNMENT // 4
    return room[start : start + math.prod(shape)].reshape(shape)
