"""The network as an ONNX graph, for export and for CPUs, where onnxruntime is faster than torch."""

import numpy as np

from hpcrl.alphazero.games.weights import Sizes
from hpcrl.nn.onnx_graph import Graph
from hpcrl.rl.inference import Inference, OnnxInference, Weights


def shows_legal_actions(weights: Weights) -> bool:
    """Tell whether the inputs' last plane has an entry for every action."""
    return "point_policy.weight" in weights and len(weights["policy.bias"]) == weights["scale"][0].size


def to_onnx(weights: Weights, *, masked_by_plane: bool = False) -> bytes:
    """Return the graph of `network.PolicyValueNetwork`, for any batch.

    masked_by_plane: an action that the inputs' last plane shows to be illegal gets the lowest logit.
    """
    graph, scale, actions = Graph(), weights["scale"], len(weights["policy.bias"])

    def layer(name: str, source: str) -> str:
        return graph.layer(source, weights[f"{name}.weight"], weights[f"{name}.bias"])

    given = graph.input("inputs", ["batch", *scale.shape])
    inputs = graph.add("Mul", given, scale)
    if "linear_up_to" in weights:
        inputs = _compressed(graph, inputs, float(weights["linear_up_to"][0]))
    trunk = graph.add("Add", layer("stem", _from_the_movers_side(graph, inputs, weights)), weights["places"])
    if scale.ndim == 3:  # Only after a convolution does onnxruntime keep the trunk in its fast layout.
        identity = np.eye(len(weights["places"]), dtype=np.float32)
        trunk = graph.add("Conv", trunk, identity[:, :, None, None])
    for block in (f"blocks.{number}" for number in range(Sizes.of(weights).blocks)):
        hidden = layer(f"{block}.first", trunk)
        if f"{block}.pooled.weight" in weights:
            pooled = layer(f"{block}.pooled", graph.add("Flatten", graph.add("GlobalAveragePool", trunk)))
            hidden = graph.add("Add", hidden, graph.add("Unsqueeze", pooled, np.array([2, 3])))
        second = layer(f"{block}.second", graph.add("Relu", hidden))
        trunk = graph.add("Add", second, trunk)
    features = graph.add("Flatten", graph.add("Relu", layer("head", trunk)))
    logits = layer("policy", features)
    if "point_policy.weight" in weights:
        points = graph.add("Flatten", layer("point_policy", trunk))
        padding = np.array([0, 0, 0, actions - scale[0].size])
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


def _from_the_movers_side(graph: Graph, inputs: str, weights: Weights) -> str:
    mover = graph.add("Gather", inputs, np.arange(1), axis=1)
    if "exchange" not in weights:
        rest = graph.add("Gather", inputs, np.arange(1, len(weights["scale"])), axis=1)
        return graph.add("Concat", inputs, graph.add("Mul", rest, mover), axis=1)
    exchange = weights["exchange"]
    exchanged = graph.add("Gather", inputs, abs(exchange).argmax(1).ravel(), axis=1)
    is_first = graph.add("Greater", mover, 0.0)
    return graph.add("Where", is_first, inputs, graph.add("Mul", exchanged, exchange.sum(1)))


def inference_for(weights: Weights, device: str, threads: int) -> Inference:
    if device == "cpu":
        return OnnxInference(to_onnx, weights, threads)
    from hpcrl.alphazero.games.network import device_inference  # A worker on a CPU never imports torch.

    return device_inference(weights, device, threads)
