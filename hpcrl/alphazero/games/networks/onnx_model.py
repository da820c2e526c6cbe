"""The network as an ONNX graph, for export and for CPUs, where onnxruntime is faster than torch."""

import numpy as np

from hpcrl.alphazero.games.networks.architecture import Architecture
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn.arrays import Floats
from hpcrl.nn.onnx_graph import Graph


def to_onnx(snapshot: Snapshot, *, masked_by_plane: bool = False) -> bytes:
    """Return the graph of `module.PolicyValueNetwork`, for any batch.

    masked_by_plane: an action that the inputs' last plane shows to be illegal gets the lowest logit.
    """
    graph, architecture, weights = Graph(), Architecture(**snapshot.architecture), snapshot.weights
    layers, actions = architecture.layers(), architecture.actions

    def layer(name: str, source: str) -> str:
        return graph.layer(source, weights[f"{name}.weight"], weights[f"{name}.bias"])

    given = graph.input("inputs", ["batch", *architecture.inputs])
    inputs = graph.add("Mul", given, snapshot.normalisation["scale"])
    if architecture.linear_up_to:
        inputs = _compressed(graph, inputs, architecture.linear_up_to)
    mover = graph.add("Gather", inputs, np.arange(1), axis=1)
    if architecture.is_board:
        inputs = _with_colours_exchanged(graph, inputs, mover, snapshot.normalisation["exchange"])
    else:
        features = graph.add("Gather", inputs, np.arange(1, architecture.inputs[0]), axis=1)
        inputs = graph.add("Concat", inputs, graph.add("Mul", features, mover), axis=1)
    trunk = graph.add("Add", layer("stem", inputs), weights["position_embedding"])
    if architecture.is_board:  # Only after a convolution does onnxruntime keep the trunk in its fast layout.
        identity = np.eye(architecture.channels, dtype=np.float32)
        trunk = graph.add("Conv", trunk, identity[:, :, None, None])
    for block in (f"blocks.{number}" for number in range(architecture.blocks)):
        hidden = layer(f"{block}.first", trunk)
        if f"{block}.pooled" in layers:
            pooled = layer(f"{block}.pooled", graph.add("Flatten", graph.add("GlobalAveragePool", trunk)))
            hidden = graph.add("Add", hidden, graph.add("Unsqueeze", pooled, np.array([2, 3])))
        second = layer(f"{block}.second", graph.add("Relu", hidden))
        trunk = graph.add("Add", second, trunk)
    features = graph.add("Flatten", graph.add("Relu", layer("head", trunk)))
    logits = layer("policy", features)
    if architecture.point_actions:
        points = graph.add("Flatten", layer("point_policy", trunk))
        padding = np.array([0, 0, 0, actions - architecture.points])
        logits = graph.add("Add", logits, graph.add("Pad", points, padding))
    if masked_by_plane:
        legal = graph.add("Flatten", graph.add("Gather", given, np.array([-1]), axis=1))
        logits = graph.add("Where", graph.add("Equal", legal, 0.0), float(np.finfo(np.float32).min), logits)
    value = graph.add("Tanh", layer("value", graph.add("Relu", layer("value_hidden", features))))
    value = graph.add("Reshape", value, np.array([-1]))
    return graph.serialise({"logits": (logits, ["batch", actions]), "value": (value, ["batch"])})


def _compressed(graph: Graph, inputs: str, limit: float) -> str:
    linear = graph.add("Clip", inputs, -limit, limit)
    excess = graph.add("Log", graph.add("Add", graph.add("Abs", graph.add("Sub", inputs, linear)), 1.0))
    return graph.add("Add", linear, graph.add("Mul", graph.add("Sign", inputs), excess))


def _with_colours_exchanged(graph: Graph, inputs: str, mover: str, exchange: Floats) -> str:
    """Return the inputs as they are for player 0, and under the `exchange` of planes for player 1."""
    exchanged = graph.add("Gather", inputs, abs(exchange).argmax(1).ravel(), axis=1)
    is_first = graph.add("Greater", mover, 0.0)
    return graph.add("Where", is_first, inputs, graph.add("Mul", exchanged, exchange.sum(1)))
