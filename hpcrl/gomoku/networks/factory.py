"""New networks and grown ones, without torch. The methods are described in `alphazero.game.Networks`."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpcrl.alphazero import game, growth
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.shapes import STRENGTHS
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.gomoku.networks.architecture import VALUE_UNITS, Architecture, schedules
from hpcrl.gomoku.networks.inference import Inference, inference_for
from hpcrl.gomoku.networks.linenet.weights import fresh_blocks, message_units
from hpcrl.gomoku.networks.planes import SHAPE_PLANES
from hpcrl.nn.arrays import Weights
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError

# In multiplications, fitted to self-play's speed: of a unit at a point, and of the rest of a simulation.
MESSAGE_COST, SEARCH_COST = 100, 4_500_000


class GomokuNetworks(game.Networks):
    def __init__(self, config: GomokuConfig) -> None:
        self._config, self._area = config, config.board.size**2

    def new(self) -> Snapshot:
        config = self._config
        snapshot = untrained(config.network, config.run.seed)
        if config.network.shapes and config.trainer.shape_prior:
            _add_shape_prior(snapshot.weights)
        return snapshot

    def require_fit(self, snapshot: Snapshot, source: str) -> None:
        """A network from a board of any size fits."""
        network, theirs = self._config.network, dict(snapshot.architecture)
        del theirs["dilated" if theirs["lines"] else "points"]  # It means nothing to this kind of network.
        differs = any(getattr(network, key) not in (None, value) for key, value in theirs.items())
        # A null in network.points means some points, and so other planes than a network on all of them reads.
        if differs or (network.points is None and theirs.get("points") == 0):
            needed = " ".join(f"network.{key}={str(value).lower()}" for key, value in theirs.items())
            raise UsageError(f"{source} has another network. Add: {needed}")

    def grown(self, snapshot: Snapshot, steps: int) -> Snapshot | None:
        """It answers as the smaller one does, unless it works on more points. Convolutions do not grow."""
        config, architecture = self._config, Architecture(**snapshot.architecture)
        growing = schedules(config.network)
        if architecture.points >= self._area:
            del growing["points"]
        larger = growth.next_sizes(snapshot.architecture, growing, steps) if architecture.lines else None
        if not larger:
            return None
        architecture = Architecture(**snapshot.architecture | larger)
        fresh = random_weights(architecture, config.run.seed + steps)
        return replace(
            snapshot, architecture=architecture._asdict(), weights=_embedded(snapshot.weights, fresh)
        )

    def cost(self, snapshot: Snapshot) -> float:
        architecture, area = Architecture(**snapshot.architecture), self._area
        blocks, channels = architecture.blocks, architecture.channels
        if not architecture.lines:
            return 18 * blocks * channels**2 * area
        units = message_units(channels)
        per_point = channels * (channels + 2 * units) + MESSAGE_COST * units
        return SEARCH_COST + blocks * per_point * min(architecture.points or area, area)

    def learning_rate(self, snapshot: Snapshot) -> float:
        return self._config.network.learning_rate(snapshot.architecture["channels"])

    def module(self, snapshot: Snapshot) -> Any:
        from hpcrl.gomoku.networks.modules import torch_network

        return torch_network(snapshot)

    def inference(self, snapshot: Snapshot, device: str, threads: int) -> Inference:
        return inference_for(snapshot, device, threads)


def untrained(network: Network, seed: int) -> Snapshot:
    """Return a network of the first sizes, with random weights."""
    architecture = Architecture.first(network)
    return Snapshot(architecture._asdict(), random_weights(architecture, seed))


def random_weights(architecture: Architecture, seed: int) -> Weights:
    """Return new weights. Blocks start as the identity, in place of batch norm (Zhang et al. 2019)."""
    rng, blocks, width = seeds.stream(seed, "weights"), architecture.blocks, architecture.channels
    side = architecture.stem_size
    # Each layer's shape, and the multiple of He's standard deviation that its weights have.
    layers: dict[str, tuple[tuple[int, ...], float]] = {
        "stem": ((width, architecture.planes.stem, side, side), 1.0)
    }
    for block in range(0 if architecture.lines else blocks):
        layers[f"blocks.{block}.first"] = (width, width, 3, 3), blocks**-0.5
        layers[f"blocks.{block}.second"] = (width, width, 3, 3), 0.0
    layers["policy"] = (1, width, 1, 1), 0.1
    layers["value_hidden"] = (VALUE_UNITS, 2 * width), 1.0
    layers["value"] = (1, VALUE_UNITS), 0.01
    weights = {}
    for name, (shape, gain) in layers.items():
        deviation = gain * np.sqrt(2 / np.prod(shape[1:]))
        weights[f"{name}.weight"] = (deviation * rng.standard_normal(shape)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    if architecture.points:
        weights["other_points"] = np.array([-2, 1], np.float32)
    if architecture.lines:
        weights |= fresh_blocks(blocks, width, rng)
    return weights


def _add_shape_prior(weights: Weights) -> None:
    """Start the policy at each point's strength of shapes, by two channels that the blocks pass on."""
    stem, policy = weights["stem.weight"][:, :, 0, 0], weights["policy.weight"][0, :, 0, 0]
    strengths = np.minimum(STRENGTHS[1:], 20) / 10
    for side, gain in enumerate((3.0, 2.5)[: len(policy)]):
        stem[side], policy[side] = 0, gain
        stem[side, -SHAPE_PLANES:].reshape(2, -1)[side] = strengths


def _embedded(small: Weights, fresh: Weights) -> Weights:
    """Return `growth.embedded`. The value head reads the channels' means and then their maxima: both grow."""
    name = "value_hidden.weight"

    def by_channel(weights: Weights) -> Weights:
        return weights | {name: weights[name].reshape(VALUE_UNITS, 2, -1).mT}

    large = growth.embedded(by_channel(small), by_channel(fresh))
    return large | {name: large[name].mT.reshape(VALUE_UNITS, -1)}
