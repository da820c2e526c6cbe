"""A network as an ONNX graph, for export and for CPUs that play convolutions."""

import numpy as np
from onnx import TensorProto

from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.network.growth import sizes_of
from hpcrl.gomoku.network.linenet import definition
from hpcrl.gomoku.network.onnx_planes import add_planes
from hpcrl.gomoku.network.planes import PATTERNS, stem_planes, stone_planes
from hpcrl.gomoku.network.weights import Weights, architecture_of, input_planes, opening_layer
from hpcrl.nn.onnx_graph import Graph


def to_onnx(weights: Weights, shapes_by: Rules | None = None) -> bytes:
    """Return the graph of `model.torch_network`, for any batch and any board.

    Given rules, it takes the stones' planes alone, works out the shapes itself, and gives a taken point the
    lowest logit.
    """
    graph, network = Graph(), architecture_of(weights)
    count, has_points = input_planes(network), bool(network.points)
    planes = given = graph.input(
        "planes", ["batch", stone_planes(count) if shapes_by else count, "height", "width"]
    )
    if shapes_by:
        history, counts = network.history, network.shapes
        planes = add_planes(graph, planes, history, shapes_by, counts=counts, patterns=has_points)
    logits, means, trunk = (_on_strongest_points if has_points else _on_all_points)(graph, weights, planes)
    pooled = graph.add("Flatten", graph.add("Concat", means, graph.add("GlobalMaxPool", trunk), axis=1))
    hidden = _layer(graph, weights, "value_hidden", pooled)
    hidden = graph.add("LeakyRelu", hidden, alpha=definition.leak_of(weights))
    value = graph.add("Reshape", graph.add("Tanh", _layer(graph, weights, "value", hidden)), np.array([-1]))
    if shapes_by:
        stones = (graph.add("Gather", given, np.array([plane]), axis=1) for plane in (0, network.history))
        is_taken = graph.add("GreaterOrEqual", graph.add("Max", *stones), 1.0)
        logits = graph.add("Where", is_taken, float(np.finfo(np.float32).min), logits)
    logits = graph.add("Flatten", logits)
    return graph.serialise({"logits": (logits, ["batch", "points"]), "value": (value, ["batch"])})


def _layer(graph: Graph, weights: Weights, name: str, source: str, dilation: int = 1) -> str:
    return graph.layer(source, weights[f"{name}.weight"], weights[f"{name}.bias"], dilation)


def _on_all_points(graph: Graph, weights: Weights, planes: str) -> tuple[str, str, str]:
    """Return the logits, the channels' means, and the trunk."""
    network, trunk = architecture_of(weights), graph.add("Relu", _layer(graph, weights, "stem", planes))
    if network.lines:
        patterns = definition.add_patterns(graph, planes, input_planes(network), network.history)
        trunk = definition.add_blocks(graph, trunk, patterns, None, weights)
    else:
        first, dilation = opening_layer(network)
        for block in range(sizes_of(network).blocks):
            inner = graph.add("Relu", _layer(graph, weights, f"blocks.{block}.{first}", trunk, dilation))
            second = _layer(graph, weights, f"blocks.{block}.second", inner)
            trunk = graph.add("Relu", graph.add("Add", second, trunk))
    return _layer(graph, weights, "policy", trunk), graph.add("GlobalAveragePool", trunk), trunk


def _on_strongest_points(graph: Graph, weights: Weights, planes: str) -> tuple[str, str, str]:
    """Return the same, with a trunk that is zero at the other points."""
    stem = stem_planes(input_planes(architecture_of(weights)))
    inputs, patterns, strengths = (
        graph.add("Gather", planes, np.arange(*span), axis=1)
        for span in ((0, stem), (stem, stem + 4), (stem + 4, stem + 5))
    )
    patterns = graph.add("Cast", patterns, to=TensorProto.INT64)
    patterns = graph.add("Clip", patterns, np.array(0), np.array(PATTERNS - 1))
    chosen = definition.add_choice(graph, strengths, definition.points_of(weights))
    trunk = graph.add("Relu", _layer(graph, weights, "stem", inputs))
    trunk = graph.add("Mul", definition.add_blocks(graph, trunk, patterns, chosen, weights), chosen)

    level, slope = weights["other_points"].tolist()
    others = graph.add("Add", graph.add("Mul", strengths, slope / definition.STRENGTH_UNIT), level)
    others = graph.add("Mul", graph.add("Sub", 1.0, chosen), others)
    share = graph.add("Max", graph.add("GlobalAveragePool", chosen), 1e-9)
    means = graph.add("Div", graph.add("GlobalAveragePool", trunk), share)
    return graph.add("Add", _layer(graph, weights, "policy", trunk), others), means, trunk
