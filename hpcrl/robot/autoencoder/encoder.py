"""A trained encoder in ONNX, so that the ranks that play need no torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hpcrl.nn.onnx_graph import Graph, cpu_session
from hpcrl.rl.export import write_onnx
from hpcrl.rl.model import Model
from hpcrl.robot.autoencoder import layers, record
from hpcrl.robot.autoencoder.config import APP_NAME, AutoencoderConfig
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


class FrozenEncoder:
    """Maps images [N, 3, height, width] to feature points [N, K, 2]."""

    def __init__(self, encoder: Model, threads: int) -> None:
        self._session = cpu_session(encoder_graph(encoder), threads)

    def __call__(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._session.run(None, {"images": images})[0]


def encoder_graph(encoder: Model) -> bytes:
    """Return ONNX from bytes [N, 3, height, width] to feature points [N, K, 2] as (x, y)."""
    settings, camera = record.settings_of(encoder), record.camera_of(encoder)
    weights = {name.removeprefix(record.ENCODER): array for name, array in encoder.weights.items()}
    graph, blocks = Graph(), layers.encoder_blocks(settings)
    maps = graph.input("images", ["batch", 3, camera["height"], camera["width"]], np.uint8)
    maps = graph.add("Div", graph.add("Cast", maps, to=TensorProto.FLOAT), np.array(255, np.float32))
    for index, block in enumerate(blocks):
        kernel, norm = (f"blocks.{index}.{name}." for name in ("convolution", "norm"))
        if block.bare:
            maps = graph.add("Conv", maps, weights[kernel + "weight"], weights[kernel + "bias"])
            continue
        maps = graph.add(
            "Conv", maps, weights[kernel + "weight"], strides=[block.stride] * 2, pads=[block.padding] * 4
        )
        if block.pooled:
            maps = graph.add("MaxPool", maps, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4)
        statistics = (weights[norm + name] for name in ("weight", "bias", "running_mean", "running_var"))
        maps = graph.add("Relu", graph.add("BatchNormalization", maps, *statistics))
    maps = graph.add("Div", maps, weights.get("temperature", np.array(settings.temperature, np.float32)))
    attention = graph.add("Softmax", graph.add("Reshape", maps, np.array([0, 0, -1], np.int64)), axis=2)
    grid = layers.grid(*(layers.map_sides(blocks, camera[side])[-1] for side in ("height", "width")))
    return graph.serialise(
        {"feature_points": (graph.add("MatMul", attention, grid), ["batch", settings.point_count, 2])}
    )


def write_encoder(encoder: Model, out: str) -> None:
    description = "from uint8 images [N, 3, height, width] to feature_points [N, K, 2]."
    write_onnx(out, lambda: encoder_graph(encoder), description)


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, APP_NAME)
    over_saved(AutoencoderConfig, saved.settings, given)
    write_encoder(Model.from_tree(saved.model), out)
