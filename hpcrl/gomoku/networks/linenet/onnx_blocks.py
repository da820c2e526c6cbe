"""The line network's choice of points and its blocks, as parts of an ONNX graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hpcrl.gomoku.networks.linenet.definition import BLOCK_WEIGHTS, REACH, distance_kernels
from hpcrl.nn.arrays import Weights
from hpcrl.nn.onnx_graph import Graph


def add_choice(graph: Graph, strengths: str, points: int) -> str:
    """Return 1 for the strongest `points` of [B, 1, height, width] and all that tie, and 0 for the others."""
    padded = graph.add("Pad", graph.add("Flatten", strengths), np.array([0, 0, 0, points]))
    strongest = graph.add("TopK", padded, np.array([points]), unused_outputs=1)
    least = graph.add("Max", graph.add("ReduceMin", strongest, axes=[1]), 1.0)
    chosen = graph.add("GreaterOrEqual", strengths, graph.add("Reshape", least, np.array([-1, 1, 1, 1])))
    return graph.add("Cast", chosen, to=TensorProto.FLOAT)


def add_blocks(graph: Graph, trunk: str, patterns: str, chosen: str, weights: Weights) -> str:
    """Append the blocks. The four lines' messages lie side by side, as the channels of one image."""

    def pointwise(source: str, matrix: NDArray[Any], *bias: NDArray[Any]) -> str:
        return graph.add("Conv", source, np.ascontiguousarray(matrix.T)[:, :, None, None], *bias)

    def rectified(source: str, addend: str) -> str:
        return graph.add("Relu", graph.add("Add", source, addend))

    def looked_up(table: NDArray[Any]) -> str:
        rows = graph.add("Concat", *(graph.add("Gather", table, line) for line in by_line), axis=3)
        return graph.add("Transpose", rows, perm=[0, 3, 1, 2])

    by_line = [graph.add("Gather", patterns, np.array(direction), axis=1) for direction in range(4)]
    for number in range(len(weights["lines.mix"])):
        block = {name: weights[f"lines.{name}"][number] for name in BLOCK_WEIGHTS}
        messages = rectified(
            pointwise(trunk, np.tile(block["send"], 4)), looked_up(block["source_embedding"])
        )
        messages = graph.add("Mul", messages, chosen)
        taps = np.einsum("dkyx,ku->duyx", distance_kernels(), block["distance_weights"])
        taps = taps.reshape(-1, 1, *taps.shape[2:])
        carried = graph.add("Conv", messages, taps, pads=[REACH] * 4, group=len(taps))
        aggregated = rectified(carried, looked_up(block["destination_embedding"]))
        inner = rectified(
            pointwise(aggregated, np.tile(block["receive"], (4, 1)), block["receive_bias"]), trunk
        )
        trunk = rectified(pointwise(inner, block["mix"], block["mix_bias"]), trunk)
    return trunk
