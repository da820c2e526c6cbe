"""The network's weights, without torch: fresh ones, grown ones, and those of another run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.shapes import STRENGTHS
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.gomoku.network.growth import embedded, next_sizes, sizes_of
from hpcrl.gomoku.network.linenet import definition
from hpcrl.gomoku.network.planes import LINE_PLANES, SHAPE_PLANES, stem_planes, stone_planes
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model

Weights = Mapping[str, NDArray[Any]]

VALUE_UNITS = 64


def input_planes(network: Network) -> int:
    shapes, lines = SHAPE_PLANES if network.shapes else 0, LINE_PLANES if sizes_of(network).points else 0
    return 2 * network.history + 2 + shapes + lines


def architecture_of(weights: Weights) -> Network:
    channels, planes = weights["stem.weight"].shape[:2]
    stones, lines = stone_planes(planes), "lines.mix" in weights
    blocks = len(weights["lines.mix"]) if lines else sum(name.endswith(".second.weight") for name in weights)
    return Network(
        lines=lines,
        blocks=blocks,
        channels=channels,
        points=definition.points_of(weights),
        history=(stones - 2) // 2,
        shapes=stones < planes,
        dilated="blocks.0.dilated.weight" in weights,
    )


def opening_layer(network: Network) -> tuple[str, int]:
    """Return the name of a block's first convolution, by which weights tell its kind, and its dilation."""
    return ("dilated", 2) if network.dilated else ("first", 1)


def random_weights(network: Network, seed: int) -> Weights:
    """Return new weights. Blocks start as the identity, in place of batch norm (Zhang et al. 2019)."""
    rng, (blocks, width, points) = seeds.stream(seed, "weights"), sizes_of(network)
    stem = (1, 1) if network.shapes or network.lines else (5, 5)  # Those look along the lines anyway.
    layers: dict[str, tuple[tuple[int, ...], float]] = {
        "stem": ((width, stem_planes(input_planes(network)), *stem), 1.0)
    }
    first, _ = opening_layer(network)
    for block in range(0 if network.lines else blocks):
        layers[f"blocks.{block}.{first}"] = (width, width, 3, 3), blocks**-0.5
        layers[f"blocks.{block}.second"] = (width, width, 3, 3), 0.0
    layers["policy"] = (1, width, 1, 1), 0.1
    layers["value_hidden"] = (VALUE_UNITS, 2 * width), 1.0
    layers["value"] = (1, VALUE_UNITS), 0.01
    weights = {}
    for name, (shape, gain) in layers.items():
        deviation = gain * np.sqrt(2 / np.prod(shape[1:]))
        weights[f"{name}.weight"] = (deviation * rng.standard_normal(shape)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    if points:
        weights |= {"points": np.array([points], np.float32), "other_points": np.array([-2, 1], np.float32)}
    return weights | definition.fresh_blocks(blocks, width, rng) if network.lines else weights


def grown_weights(weights: Weights, config: GomokuConfig, steps: int) -> Weights | None:
    """Return these weights inside a network of the next size, if that is due after `steps`."""
    network = architecture_of(weights)
    if not (larger := next_sizes(config.network, sizes_of(network), steps, config.board.size**2)):
        return None
    fresh = random_weights(network.model_copy(update=larger._asdict()), config.run.seed + steps)
    return embedded(weights, fresh)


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
    meaningless = "dilated" if theirs.lines else "points"
    stated = {key: value for key, value in config.network if value is not None and key != meaningless}
    differs = any(getattr(theirs, key) != value for key, value in stated.items())
    if differs or input_planes(theirs) != input_planes(config.network):
        needed = " ".join(
            f"network.{key}={str(value).lower()}" for key, value in theirs if key != meaningless
        )
        raise UsageError(f"run.init_from={config.run.init_from} has another network. Add: {needed}")
    return weights
