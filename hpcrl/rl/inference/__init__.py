"""Running a network on batches, for roles that act. torch and onnxruntime are imported only when used."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from hpcrl.nn.arrays import Weights

if TYPE_CHECKING:
    import torch

Outputs = tuple[NDArray[Any], ...]


class Future:
    """A network's outputs, which a GPU or another rank may still be working on.

    `wait` blocks until they are there, and `is_done` tells if they are. Whoever works them out elsewhere sets
    `outputs`.
    """

    def __init__(
        self,
        outputs: Outputs = (),
        wait: Callable[[], object] | None = None,
        is_done: Callable[[], bool] = lambda: True,
    ) -> None:
        self.outputs, self._wait, self.is_done = outputs, wait, is_done

    def result(self) -> Outputs:
        if self._wait:
            self._wait()
        return self.outputs


class Inference(Protocol):
    def submit(self, inputs: NDArray[Any]) -> Future:
        """Begin to evaluate a batch [B, ...], which must not change before the result is taken."""

    def load(self, weights: Weights) -> None:
        """Use these weights from now on. They have the shapes of the last."""


def have_same_shapes(weights: Weights, others: Weights) -> bool:
    """Tell whether one network can load both."""
    return all(array.shape == others[name].shape for name, array in weights.items())


class TorchInference:
    """A torch network on the CPU that returns a tuple of tensors."""

    def __init__(self, network: "torch.nn.Module") -> None:
        self._network = network
        self._tensors = network.state_dict(keep_vars=True)

    def submit(self, inputs: NDArray[Any]) -> Future:
        import torch

        with torch.inference_mode():
            outputs = self._network(torch.from_numpy(inputs))
            return Future(tuple(output.float().contiguous().numpy() for output in outputs))

    def load(self, weights: Weights) -> None:
        """Copy the weights in place, so that views of them, an optimiser's or a graph's, stay valid."""
        import torch

        with torch.no_grad():
            for name, tensor in self._tensors.items():
                tensor.copy_(torch.from_numpy(weights[name]))


class OnnxInference:
    """onnxruntime on a CPU, for a network with one input. `to_onnx` makes the model from its weights."""

    def __init__(self, to_onnx: Callable[[Any], bytes], weights: Weights, threads: int) -> None:
        self._to_onnx, self._threads = to_onnx, threads
        self.load(weights)

    def submit(self, inputs: NDArray[Any]) -> Future:
        return Future(tuple(self._session.run(None, {self._input: inputs})))

    def load(self, weights: Weights) -> None:
        from hpcrl.nn.onnx_graph import cpu_session

        self._session = cpu_session(self._to_onnx(weights), self._threads)
        self._input = self._session.get_inputs()[0].name
