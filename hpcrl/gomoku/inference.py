"""Evaluating positions: our kernels or onnxruntime on a CPU, and torch in half precision on a GPU."""

from collections.abc import Callable
from typing import Protocol

from hpcrl.gomoku.linenet.compiled import LineInference
from hpcrl.gomoku.planes import Floats
from hpcrl.gomoku.weights import Weights, input_planes, shape_of, to_onnx
from hpcrl.learning.onnx_graph import cpu_session

Answer = Callable[[], tuple[Floats, Floats]]  # Waits for logits [B, A] and values [B].


class Inference(Protocol):
    input_planes: int

    def submit(self, planes: Floats) -> Answer:
        """Begin to evaluate planes [B, C, height, width], which must not change before the answer."""


def inference_for(weights: Weights, device: str = "cpu", threads: int = 1) -> Inference:
    if device != "cpu":
        return HalfInference(weights, device, threads)
    return LineInference(weights, threads) if shape_of(weights).lines else OnnxInference(weights, threads)


class OnnxInference:
    def __init__(self, weights: Weights, threads: int) -> None:
        self.input_planes = input_planes(shape_of(weights))
        self._session = cpu_session(to_onnx(weights), threads)

    def submit(self, planes: Floats) -> Answer:
        logits, values = self._session.run(None, {"planes": planes})
        return lambda: (logits, values)


class HalfInference:
    """On a GPU `submit` returns at once, so the caller can prepare another batch meanwhile."""

    def __init__(self, weights: Weights, device: str, threads: int) -> None:
        from hpcrl.gomoku.model import torch_network
        from hpcrl.learning.optimiser import torch_device

        self.input_planes = input_planes(shape_of(weights))
        self._device = torch_device(device, threads)
        self._network = torch_network(weights).to(self._device).half().requires_grad_(False)

    def submit(self, planes: Floats) -> Answer:
        import torch

        on_gpu = self._device.type == "cuda"
        batch = torch.from_numpy(planes).pin_memory() if on_gpu else torch.from_numpy(planes)
        outputs = self._network(batch.to(self._device, non_blocking=True).half())
        logits, values = (output.float().contiguous().to("cpu", non_blocking=True) for output in outputs)
        copied = torch.cuda.current_stream(self._device).record_event() if on_gpu else None

        def answer() -> tuple[Floats, Floats]:
            if copied:
                copied.synchronize()
            return logits.numpy(), values.numpy()

        return answer
