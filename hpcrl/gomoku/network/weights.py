"""The network's weights, without torch: fresh ones, those of another run, and their ONNX graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import STRENGTHS, add_shape_planes
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.gomoku.network.linenet import definition
from hpcrl.gomoku.network.planes import SHAPE_PLANES, stone_planes
from hpcrl.nn.onnx_graph import Graph
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model

Weights = Mapping[str, NDArray[Any]]

VALUE_UNITS = 64


def input_planes(network: Network) -> int:
    return 2 * network.history + 2 + (SHAPE_PLANES if network.shapes else 0)


def architecture_of(weights: Weights) -> Network:
    channels, planes = weights["stem.weight"].shape[:2]
    stones, lines = stone_planes(planes), "lines.mix" in weights
    blocks = len(weights["lines.mix"]) if lines else sum(name.endswith(".second.weight") for name in weights)
    return Network(
        lines=lines,
        blocks=blocks,
        channels=channels,
        history=(stones - 2) // 2,
        shapes=stones < planes,
        dilated="blocks.0.dilated.weight" in weights,
    )


def opening_layer(network: Network) -> tuple[str, int]:
    """Return the name of a block's first convolution, by which weights tell its kind, and its dilation."""
    return ("dilated", 2) if network.dilated else ("first", 1)


def random_weights(network: Network, seed: int) -> Weights:
    """Return new weights. Blocks start as the identity, in place of batch norm (Zhang et al. 2019)."""
    rng, width = seeds.stream(seed, "weights"), network.channels
    stem = (1, 1) if network.shapes or network.lines else (5, 5)  # Those look along the lines anyway.
    layers: dict[str, tuple[tuple[int, ...], float]] = {"stem": ((width, input_planes(network), *stem), 1.0)}
    first, _ = opening_layer(network)
    for block in range(0 if network.lines else network.blocks):
        layers[f"blocks.{block}.{first}"] = (width, width, 3, 3), network.blocks**-0.5
        layers[f"blocks.{block}.second"] = (width, width, 3, 3), 0.0
    layers["policy"] = (1, width, 1, 1), 0.1
    layers["value_hidden"] = (VALUE_UNITS, 2 * width), 1.0
    layers["value"] = (1, VALUE_UNITS), 0.01
    weights = {}
    for name, (shape, gain) in layers.items():
        deviation = gain * np.sqrt(2 / np.prod(shape[1:]))
        weights[f"{name}.weight"] = (deviation * rng.standard_normal(shape)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    return weights | definition.fresh_blocks(network.blocks, width, rng) if network.lines else weights


def _with_shape_prior(weights: Weights) -> Weights:
    """Start the policy at each point's strength of shapes, by two channels that the blocks pass on."""
    stem, policy = weights["stem.weight"][:, :, 0, 0], weights["policy.weight"][0, :, 0, 0]
    strengths = np.minimum(STRENGTHS[1:], 20) / 10
    for side, gain in enumerate((3.0, 2.5)[: len(policy)]):
        stem[side], policy[side] = 0, gain
        stem[side, -SHAPE_PLANES:].reshape(2, -1)[side] = strengths
    return weights


def starting_weights(config: GomokuConfig) -> Weights:
    """Return new weights, or those of run.init_from, which may be from a board of any size."""
    if not config.run.init_from:
        fresh = random_weights(config.network, config.run.seed)
        return _with_shape_prior(fresh) if config.network.shapes and config.trainer.shape_prior else fresh
    weights = read_model(config.run.init_from, "gomoku").model["weights"]
    theirs = architecture_of(weights)
    if theirs.lines:
        theirs = theirs.model_copy(update={"dilated": config.network.dilated})  # It has no meaning there.
    if theirs != config.network:
        needed = " ".join(f"network.{key}={str(value).lower()}" for key, value in theirs)
        raise UsageError(f"run.init_from={config.run.init_from} has another network. Add: {needed}")
    return weights


def to_onnx(weights: Weights, shapes_by: Rules | None = None) -> bytes:
    """Return the graph of `model.torch_network`, for any batch and any board.

    Given rules, it takes the stones' planes alone and works out the shapes itself.
    """
    graph = Graph()

    def layer(name: str, source: str, dilation: int = 1) -> str:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 2:
            return graph.add("Gemm", source, weight, bias, transB=1)
        pads = [dilation * (weight.shape[-1] // 2)] * 4
        return graph.add("Conv", source, weight, bias, pads=pads, dilations=[dilation] * 2)

    network = architecture_of(weights)
    count = stone_planes(input_planes(network)) if shapes_by else input_planes(network)
    planes = graph.input("planes", ["batch", count, "height", "width"])
    if shapes_by and network.shapes:
        planes = add_shape_planes(graph, planes, network.history, shapes_by)
    trunk = graph.add("Relu", layer("stem", planes))
    if network.lines:
        patterns = definition.add_patterns(graph, planes, input_planes(network), network.history)
        trunk = definition.add_blocks(graph, trunk, patterns, weights)
    else:
        first, dilation = opening_layer(network)
        for block in range(network.blocks):
            inner = graph.add("Relu", layer(f"blocks.{block}.{first}", trunk, dilation))
            trunk = graph.add("Relu", graph.add("Add", layer(f"blocks.{block}.second", inner), trunk))
    logits = graph.add("Flatten", layer("policy", trunk))
    pools = [graph.add("Flatten", graph.add(pool, trunk)) for pool in ("GlobalAveragePool", "GlobalMaxPool")]
    hidden = graph.add("Relu", layer("value_hidden", graph.add("Concat", *pools, axis=1)))
    value = graph.add("Reshape", graph.add("Tanh", layer("value", hidden)), np.array([-1]))
    return graph.serialise({"logits": (logits, ["batch", "points"]), "value": (value, ["batch"])})
