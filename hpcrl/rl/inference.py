"""Running a network on batches, for roles that act. torch and onnxruntime are imported only when used."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Weights = Mapping[str, NDArray[Any]]
Outputs = tuple[NDArray[Any], ...]


class Future:
    """A network's outputs, which a GPU or another rank may still be working on.

    `wait` blocks until they are there. Whoever works them out elsewhere sets `outputs`.
    """

    def __init__(self, outputs: Outputs = (), wait: Callable[[], object] | None = None) -> None:
        self.outputs, self._wait = outputs, wait

    def result(self) -> Outputs:
        if self._wait:
            self._wait()
        return self.outputs


class Inference(Protocol):
    def submit(self, inputs: NDArray[Any]) -> Future:
        """Begin to evaluate a batch [B, ...], which must not change before the result is taken."""

    def load(self, weights: Weights) -> None:
        """Use these weights from now on. They have the shapes of the last."""


class TorchInference:
    """A torch network that returns a tuple of tensors, on its own device and in its own precision.

    On a GPU `submit` returns at once, so the caller can prepare another batch meanwhile.
    `input_type` is what inputs are converted to on the device, if anything.
    """

    def __init__(
        self, network: "torch.nn.Module", device: "torch.device", input_type: "torch.dtype | None" = None
    ) -> None:
        self._network, self._device, self._input_type = network, device, input_type
        self._tensors = network.state_dict(keep_vars=True)

    def submit(self, inputs: NDArray[Any]) -> Future:
        import torch

        on_gpu = self._device.type == "cuda"
        batch = torch.from_numpy(inputs)
        if on_gpu:
            batch = batch.pin_memory().to(self._device, non_blocking=True)
        with torch.inference_mode():
            outputs = self._network(batch.to(self._input_type) if self._input_type else batch)
            outputs = [output.float().contiguous().to("cpu", non_blocking=True) for output in outputs]
        wait = torch.cuda.current_stream(self._device).record_event().synchronize if on_gpu else None
        return Future(tuple(output.numpy() for output in outputs), wait)

    def load(self, weights: Weights) -> None:
        """Copy the weights in place, so that views of them, such as an optimiser's, stay valid."""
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
