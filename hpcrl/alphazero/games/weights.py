"""The network's weights: fresh ones that suit the game, grown ones, and those of another run."""

import math
from typing import NamedTuple

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.games.colours import colour_exchange
from hpcrl.alphazero.games.config import BoardGameConfig, Network
from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.rl.inference import Weights
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model

HEAD_CHANNELS, HEAD_UNITS, VALUE_UNITS = 8, 128, 64
POOLED_EVERY = 3  # Blocks.
LINEAR_UP_TO = 2.0  # Times an input's largest size in random games. Beyond it the network takes a logarithm.


class Sizes(NamedTuple):
    blocks: int
    channels: int

    @classmethod
    def of(cls, weights: Weights) -> "Sizes":
        return cls(sum(name.endswith(".second.weight") for name in weights), len(weights["stem.bias"]))


FIRST_FOR_BOARDS, FIRST_FOR_VECTORS = Sizes(4, 16), Sizes(2, 128)


def sizes_at(stage: int, network: Network, encoder: Encoder) -> Sizes:
    """Return the sizes after growing `stage` times, in depth and in width by turns. Stated ones stay."""
    first = FIRST_FOR_BOARDS if len(encoder.shape) == 3 else FIRST_FOR_VECTORS
    deeper, wider = (stage + 1) // 2, stage // 2
    return Sizes(
        network.blocks or first.blocks + 2 * deeper, network.channels or first.channels * (2 + wider) // 2
    )


def random_weights(encoder: Encoder, size: Sizes, seed: int) -> Weights:
    """Return new weights. Blocks start as the identity, in place of batch norm (Zhang et al. 2019)."""
    rng, (blocks, width), (planes, *board) = seeds.stream(seed, "weights"), size, encoder.shape
    wide, narrow = ((3, 3), (1, 1)) if board else ((), ())
    head = HEAD_CHANNELS if board else HEAD_UNITS
    seen = planes if board else 2 * planes - 1
    layers: dict[str, tuple[tuple[int, ...], float]] = {"stem": ((width, seen, *wide), 1.0)}
    for block in range(blocks):
        layers[f"blocks.{block}.first"] = (width, width, *wide), blocks**-0.5
        layers[f"blocks.{block}.second"] = (width, width, *wide), 0.0
        if board and (block + 1) % POOLED_EVERY == 0:
            layers[f"blocks.{block}.pooled"] = (width, width), 0.0
    layers["head"] = (head, width, *narrow), 1.0
    layers["policy"] = (encoder.rules.actions, head * encoder.points), 0.01
    if encoder.has_point_actions:
        layers["point_policy"] = (1, width, *narrow), 0.01
    layers["value_hidden"] = (VALUE_UNITS, head * encoder.points), 1.0
    layers["value"] = (1, VALUE_UNITS), 0.01
    parameters = sum(math.prod(shape) for shape, _ in layers.values())
    sizes.require_network_memory(4 * parameters, trains=False)
    scale = 1 / np.where(encoder.largest > 0, encoder.largest, 1)
    weights: dict[str, np.ndarray] = {
        "scale": np.repeat(scale, encoder.points).reshape(encoder.shape),
        "places": np.zeros((width, *board)),
    }
    if board:
        weights["exchange"] = colour_exchange(encoder)[:, :, None, None]
    if not encoder.rules.is_compiled:
        weights["linear_up_to"] = np.array([LINEAR_UP_TO])
    for name, (shape, gain) in layers.items():
        weights[f"{name}.weight"] = gain * math.sqrt(2 / math.prod(shape[1:])) * rng.standard_normal(shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def grown_weights(weights: Weights, config: BoardGameConfig, encoder: Encoder, steps: int) -> Weights | None:
    """Return these weights inside a network of the next size, if that is due after `steps`."""
    size = Sizes.of(weights)
    for stage in range(1 + sizes.network_stage(steps)):
        larger = Sizes(*map(max, size, sizes_at(stage, config.network, encoder)))
        if larger != size:
            return embedded(weights, random_weights(encoder, larger, config.run.seed + steps))
    return None


def embedded(small: Weights, fresh: Weights) -> Weights:
    """Return a larger network that answers as `small` does (Net2Net: Chen et al. 2016).

    New channels read the old ones, but nothing old reads them yet, and new blocks are the identity.
    """
    large = {name: array.copy() for name, array in fresh.items() if name != "linear_up_to" or name in small}
    for name, old in small.items():
        large[name][: len(old)] = 0
        large[name][tuple(map(slice, old.shape))] = old
    return large


def starting_weights(config: BoardGameConfig, encoder: Encoder) -> Weights:
    """Return new weights, or those of run.init_from."""
    if not config.run.init_from:
        return random_weights(encoder, sizes_at(0, config.network, encoder), config.run.seed)
    weights = read_model(config.run.init_from, "alphazero").model["weights"]
    for key, theirs in Sizes.of(weights)._asdict().items():
        if getattr(config.network, key) not in (None, theirs):
            raise UsageError(f"run.init_from={config.run.init_from} has network.{key}={theirs}. Give that.")
    return require_fit(weights, encoder)


def require_fit(weights: Weights, encoder: Encoder) -> Weights:
    """Return the weights, or raise if they were made for other observations or actions."""
    theirs = list(weights["scale"].shape), len(weights["policy.bias"])
    if theirs != (list(encoder.shape), encoder.rules.actions):
        raise UsageError(
            f"the model has inputs {theirs[0]} and {theirs[1]} actions, but game.id={encoder.rules.id} now "
            f"has {list(encoder.shape)} and {encoder.rules.actions}. Use the game that it was trained on."
        )
    return weights


def multiplications(weights: Weights) -> float:
    """Return roughly how many the network makes for one position."""
    points = weights["scale"][0].size
    return sum(array.size * (points if array.ndim == 4 else 1) for array in weights.values())
