"""Evaluating positions: our kernels or onnxruntime on a CPU, and torch in half precision on a GPU."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.linenet.compiled import LineInference
from hpcrl.gomoku.networks.onnx_model import to_onnx
from hpcrl.gomoku.networks.planes import PlaneSet
from hpcrl.rl import inference


class Inference(inference.Inference, Protocol):
    """Takes bytes [B, planes.total, height, width], and gives logits [B, A] and values [B]."""

    planes: PlaneSet


def inference_for(snapshot: Snapshot, device: str = "cpu", threads: int = 1) -> Inference:
    if device != "cpu":
        from hpcrl.gomoku.networks.modules import HalfInference  # A worker on a CPU never imports torch.

        return HalfInference(snapshot, device, threads)
    if snapshot.architecture["lines"]:
        return LineInference(snapshot, threads)
    return OnnxInference(snapshot, threads)


class OnnxInference(inference.OnnxInference):
    def __init__(self, snapshot: Snapshot, threads: int) -> None:
        super().__init__(
            lambda weights: to_onnx(replace(snapshot, weights=weights)), snapshot.weights, threads
        )
        self.planes = Architecture(**snapshot.architecture).planes

    def submit(self, inputs: NDArray[Any]) -> inference.Future:
        return super().submit(inputs.astype(np.float32))
