"""The `export` command: a model as an ONNX graph that needs nothing else, with its normalisation inside."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hpcrl.envs.actions import box_scaling
from hpcrl.envs.atari import OBSERVATION_SHAPE
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.networks import mlp
from hpcrl.ncnes.networks.architecture import Architecture, Individual, from_record
from hpcrl.ncnes.networks.atari import STRIDES, AtariPolicy
from hpcrl.nn.onnx_graph import Graph
from hpcrl.rl.export import MASK_NOTE, with_layout_mask, write_onnx
from hpcrl.rl.learning.moments import INPUT_LIMIT, RunningMeanStd
from hpcrl.rl.model import Model
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "ncnes")
    config = over_saved(NcnesConfig, saved.settings, given)
    architecture, individual = from_record(Model.from_tree(saved.model))
    masked = config.env.masks and architecture.spaces.masked

    def as_onnx() -> bytes:
        graph = to_onnx(architecture, individual)
        return with_layout_mask(graph, "scores", architecture.spaces.layout) if masked else graph

    write_onnx(out, as_onnx, f"{architecture}.{MASK_NOTE if masked else ''}")


def to_onnx(architecture: Architecture, individual: Individual) -> bytes:
    """Return the graph. Its output is `action` for a box of reals, and otherwise the network's `scores`."""
    graph = Graph()
    add_network = _add_atari if architecture.atari else _add_mlp
    outputs = add_network(graph, architecture, individual)
    shape: list[int | str] = ["batch", architecture.spaces.outputs]
    actions = architecture.spaces.action
    if not isinstance(actions, Box) or not np.issubdtype(actions.dtype, np.floating):
        return graph.serialise({"scores": (outputs, shape)})
    limits = *box_scaling(actions), actions.low.ravel(), actions.high.ravel()
    centre, half_width, low, high = np.array(limits, np.float32)
    scaled = graph.add("Add", graph.add("Mul", outputs, half_width), centre)
    return graph.serialise({"action": (graph.add("Min", graph.add("Max", scaled, low), high), shape)})


def _add_mlp(graph: Graph, architecture: Architecture, individual: Individual) -> str:
    signal = graph.input("observation", ["batch", *architecture.spaces.input_shape])
    if architecture.normalised:
        shift, scale = RunningMeanStd(individual.normalisation).shift_and_scale(mlp.MIN_VARIANCE)
        limit = np.array(INPUT_LIMIT, np.float32)
        signal = graph.add("Mul", graph.add("Sub", signal, shift), scale)
        signal = graph.add("Clip", signal, np.array(-limit), limit)
    *hidden, last = architecture.layers(individual.weights)
    for layer in hidden:
        signal = graph.add("Tanh", graph.add("Gemm", signal, *layer, transB=1))
    return graph.add("Gemm", signal, *last, transB=1)


def _add_atari(graph: Graph, architecture: Architecture, individual: Individual) -> str:
    *convolutions, dense, head = AtariPolicy(architecture, individual).folded
    pixels = graph.input("observation", ["batch", *OBSERVATION_SHAPE], np.uint8)
    scale = np.array(1 / 255, np.float32)
    signal = graph.add("Mul", graph.add("CastLike", pixels, scale), scale)
    for layer, stride in zip(convolutions, STRIDES, strict=True):
        signal = graph.add("Relu", graph.add("Conv", signal, *layer, strides=[stride, stride]))
    signal = graph.add("Relu", graph.add("Gemm", graph.add("Flatten", signal), *dense, transB=1))
    return graph.add("Gemm", signal, *head, transB=1)
