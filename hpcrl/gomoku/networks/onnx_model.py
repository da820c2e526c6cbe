"""A network as an ONNX graph: for export, for CPUs that play convolutions, and for the engine's first move.

It is built by hand, in 10 ms. Loading torch and its exporter takes 2 s and 200 MB more, which a tournament
manager's limits do not leave the engine.
"""

import numpy as np
from onnx import TensorProto

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.linenet import onnx_blocks
from hpcrl.gomoku.networks.linenet.definition import STRENGTH_UNIT
from hpcrl.gomoku.networks.onnx_planes import add_planes
from hpcrl.gomoku.networks.planes import PATTERNS
from hpcrl.nn.arrays import Weights
from hpcrl.nn.onnx_graph import Graph


def to_onnx(snapshot: Snapshot, shapes_by: Rules | None = None) -> bytes:
    """Return the graph of `modules.torch_network`, for any batch and any board.

    Given rules, it takes the stones' planes alone, works out the shapes itself, and gives a taken point the
    lowest logit.
    """
    graph, architecture, weights = Graph(), Architecture(**snapshot.architecture), snapshot.weights
    count = architecture.planes.stones if shapes_by else architecture.planes.total
    given = graph.input("planes", ["batch", count, "height", "width"])
    planes = add_planes(graph, given, architecture, shapes_by) if shapes_by else given
    add_trunk = _add_lines if architecture.lines else _add_convolutions
    logits, means, trunk = add_trunk(graph, architecture, weights, planes)
    pooled = graph.add("Flatten", graph.add("Concat", means, graph.add("GlobalMaxPool", trunk), axis=1))
    hidden = graph.add("LeakyRelu", _layer(graph, weights, "value_hidden", pooled), alpha=architecture.leak)
    value = graph.add("Reshape", graph.add("Tanh", _layer(graph, weights, "value", hidden)), np.array([-1]))
    if shapes_by:
        stones = (graph.add("Gather", given, np.array([at]), axis=1) for at in (0, architecture.history))
        is_taken = graph.add("GreaterOrEqual", graph.add("Max", *stones), 1.0)
        logits = graph.add("Where", is_taken, float(np.finfo(np.float32).min), logits)
    logits = graph.add("Flatten", logits)
    return graph.serialise({"logits": (logits, ["batch", "points"]), "value": (value, ["batch"])})


def _layer(graph: Graph, weights: Weights, name: str, source: str, dilation: int = 1) -> str:
    return graph.layer(source, weights[f"{name}.weight"], weights[f"{name}.bias"], dilation)


def _add_convolutions(
    graph: Graph, architecture: Architecture, weights: Weights, planes: str
) -> tuple[str, str, str]:
    """Return the logits, the channels' means, and the trunk."""
    trunk = graph.add("Relu", _layer(graph, weights, "stem", planes))
    for block in range(architecture.blocks):
        first = _layer(graph, weights, f"blocks.{block}.first", trunk, architecture.dilation)
        second = _layer(graph, weights, f"blocks.{block}.second", graph.add("Relu", first))
        trunk = graph.add("Relu", graph.add("Add", second, trunk))
    return _layer(graph, weights, "policy", trunk), graph.add("GlobalAveragePool", trunk), trunk


def _add_lines(
    graph: Graph, architecture: Architecture, weights: Weights, planes: str
) -> tuple[str, str, str]:
    """Return the logits, the channels' means, and a trunk that is zero at the points that are not chosen."""
    stem = architecture.planes.stem
    inputs, patterns, strengths = (
        graph.add("Gather", planes, np.arange(*span), axis=1)
        for span in ((0, stem), (stem, stem + 4), (stem + 4, stem + 5))
    )
    patterns = graph.add("Cast", patterns, to=TensorProto.INT64)
    patterns = graph.add("Clip", patterns, np.array(0), np.array(PATTERNS - 1))
    chosen = onnx_blocks.add_choice(graph, strengths, architecture.fewest_chosen)
    trunk = graph.add("Relu", _layer(graph, weights, "stem", inputs))
    trunk = graph.add("Mul", onnx_blocks.add_blocks(graph, trunk, patterns, chosen, weights), chosen)
    logits = _layer(graph, weights, "policy", trunk)
    if architecture.points:
        level, slope = weights["other_points"].tolist()
        others = graph.add("Add", graph.add("Mul", strengths, slope / STRENGTH_UNIT), level)
        logits = graph.add("Add", logits, graph.add("Mul", graph.add("Sub", 1.0, chosen), others))
    share = graph.add("Max", graph.add("GlobalAveragePool", chosen), 1e-9)
    return logits, graph.add("Div", graph.add("GlobalAveragePool", trunk), share), trunk
