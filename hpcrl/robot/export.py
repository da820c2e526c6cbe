"""The `export` command."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim

from hpcrl.envs.actions import box_scaling
from hpcrl.nn.onnx_graph import Graph
from hpcrl.rl.export import write_onnx
from hpcrl.robot.autoencoder.encoder import write_encoder
from hpcrl.robot.config import ExportConfig
from hpcrl.robot.learning.networks import layers_of
from hpcrl.robot.model import Model
from hpcrl.robot.policy import is_ppo
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "robot")
    config, model = over_saved(ExportConfig, saved.settings, given), Model.from_tree(saved.model)
    if config.export.part == "policy":
        also = " Its feature points come from export.part=encoder." if model.encoder else ""
        description = f"from observations [N, {model.spaces.input_shape[0]}] to actions.{also}"
        write_onnx(out, lambda: policy_graph(model), description)
    elif model.encoder:
        write_encoder(model.encoder, out)
    else:
        raise UsageError(f"{run} does not use feature points, so it has no encoder. Leave export.part out.")


def policy_graph(model: Model) -> bytes:
    """Return ONNX from flat observations to the deterministic actions, in the task's own units."""
    graph, weights, space = Graph(), model.weights, model.spaces.action
    assert isinstance(space, Box)
    values = graph.input("observations", ["batch", model.spaces.input_shape[0]])
    values = graph.add("Mul", graph.add("Sub", values, weights["input.shift"]), weights["input.scale"])
    if (limit := weights.get("input.limit")) is not None:
        values = graph.add("Min", graph.add("Max", values, -limit), limit)
    *hidden, last = (layer[0] for layer in layers_of(weights, "policy"))
    for layer in hidden:
        values = graph.add("Gemm", values, layer[:, :-1], layer[:, -1], transB=1)
        values = graph.add("Tanh" if is_ppo(weights) else "Relu", values)
    means = last[: flatdim(space)]
    values = graph.add("Gemm", values, means[:, :-1], means[:, -1], transB=1)
    if not is_ppo(weights):
        values = graph.add("Tanh", values)
    centre, half_width = box_scaling(space)
    for operator, operand in (("Mul", half_width), ("Add", centre), ("Max", space.low), ("Min", space.high)):
        values = graph.add(operator, values, operand.ravel().astype(np.float32))
    values = graph.add("Reshape", values, np.array([-1, *space.shape], np.int64))
    return graph.serialise({"actions": (values, ["batch", *space.shape])})
