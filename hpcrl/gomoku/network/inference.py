"""Evaluating positions: our kernels or onnxruntime on a CPU, and torch in half precision on a GPU."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.network.linenet.compiled import LineInference
from hpcrl.gomoku.network.onnx_model import to_onnx
from hpcrl.gomoku.network.weights import Weights, architecture_of, input_planes
from hpcrl.rl import inference


class Inference(inference.Inference, Protocol):
    """Takes planes of bytes [B, input_planes, height, width], and gives logits [B, A] and values [B]."""

    input_planes: int


def inference_for(weights: Weights, device: str = "cpu", threads: int = 1) -> Inference:
    if device != "cpu":
        from hpcrl.gomoku.network.model import HalfInference  # A worker on a CPU never imports torch.

        return HalfInference(weights, device, threads)
    return (
        LineInference(weights, threads) if architecture_of(weights).lines else OnnxInference(weights, threads)
    )


class OnnxInference(inference.OnnxInference):
    def __init__(self, weights: Weights, threads: int) -> None:
        super().__init__(to_onnx, weights, threads)
        self.input_planes = input_planes(architecture_of(weights))

    def submit(self, inputs: NDArray[Any]) -> inference.Future:
        return super().submit(inputs.astype(np.float32))
