"""New networks that suit the game, and grown ones. The methods are described in `alphazero.game.Networks`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hpcrl.alphazero import game, growth, sizes
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.alphazero.games.networks.architecture import Architecture, schedules
from hpcrl.alphazero.games.networks.colours import colour_exchange
from hpcrl.alphazero.games.networks.onnx_model import to_onnx
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn.arrays import Weights
from hpcrl.rl.inference import Inference, OnnxInference
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError

RATE_TIMES_CHANNELS, DENSE_RATE_TIMES_CHANNELS = 0.06, 0.25
SEARCH_COST = 300_000  # What the rest of a simulation is worth in multiplications.


class ResidualNetworks(game.Networks):
    def __init__(self, config: BoardGameConfig, encoder: Encoder) -> None:
        self._config, self._encoder = config, encoder

    def new(self) -> Snapshot:
        architecture = Architecture.first(self._config.network, self._encoder)
        weights = random_weights(architecture, self._config.run.seed)
        return Snapshot(architecture._asdict(), weights, normalisation_for(self._encoder))

    def require_fit(self, snapshot: Snapshot, source: str) -> None:
        for key, stated in self._config.network:
            if stated not in (None, theirs := snapshot.architecture[key]):
                raise UsageError(f"{source} has network.{key}={theirs}. Give that.")
        self._require_same_game(snapshot)

    def grown(self, snapshot: Snapshot, steps: int) -> Snapshot | None:
        config = self._config
        larger = growth.next_sizes(snapshot.architecture, schedules(config.network, self._encoder), steps)
        if not larger:
            return None
        architecture = snapshot.architecture | larger
        fresh = random_weights(Architecture(**architecture), config.run.seed + steps)
        return replace(snapshot, architecture=architecture, weights=growth.embedded(snapshot.weights, fresh))

    def cost(self, snapshot: Snapshot) -> float:
        points = Architecture(**snapshot.architecture).points
        arrays = *snapshot.weights.values(), *snapshot.normalisation.values()
        return SEARCH_COST + sum(array.size * (points if array.ndim == 4 else 1) for array in arrays)

    def learning_rate(self, snapshot: Snapshot) -> float:
        architecture = Architecture(**snapshot.architecture)
        return learning_rate(architecture.channels, is_board=architecture.is_board)

    def module(self, snapshot: Snapshot) -> Any:
        from hpcrl.alphazero.games.networks.module import PolicyValueNetwork

        self._require_same_game(snapshot)
        return PolicyValueNetwork(snapshot)

    def inference(self, snapshot: Snapshot, device: str, threads: int) -> Inference:
        self._require_same_game(snapshot)
        if device == "cpu":
            return OnnxInference(
                lambda new: to_onnx(replace(snapshot, weights=new)), snapshot.weights, threads
            )
        # A worker on a CPU never imports torch.
        from hpcrl.alphazero.games.networks.module import device_inference

        return device_inference(snapshot, device, threads)

    def _require_same_game(self, snapshot: Snapshot) -> None:
        """Raise if the network was made for other observations or actions. A user's game can be edited."""
        theirs, shape, rules = Architecture(**snapshot.architecture), self._encoder.shape, self._encoder.rules
        if (theirs.inputs, theirs.actions) != (list(shape), rules.actions):
            raise UsageError(
                f"the model has inputs {theirs.inputs} and {theirs.actions} actions, but game.id={rules.id} "
                f"now has {list(shape)} and {rules.actions}. Use the game that it was trained on."
            )


def learning_rate(channels: int, *, is_board: bool) -> float:
    """Return the default of trainer.learning_rate."""
    return (RATE_TIMES_CHANNELS if is_board else DENSE_RATE_TIMES_CHANNELS) / channels


def random_weights(architecture: Architecture, seed: int) -> Weights:
    rng, layers = seeds.stream(seed, "weights"), architecture.layers()
    parameters = sum(math.prod(layer.shape) for layer in layers.values())
    sizes.require_network_memory(4 * parameters, trains=False)
    weights = {"position_embedding": np.zeros((architecture.channels, *architecture.inputs[1:]))}
    for name, (shape, gain) in layers.items():
        weights[f"{name}.weight"] = gain * math.sqrt(2 / math.prod(shape[1:])) * rng.standard_normal(shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def normalisation_for(encoder: Encoder) -> Weights:
    """Return the `scale` of each input, and for a board the `exchange` of the two colours' planes."""
    scale = 1 / np.where(encoder.largest > 0, encoder.largest, 1)
    normalisation = {"scale": np.repeat(scale, encoder.points).reshape(encoder.shape).astype(np.float32)}
    if len(encoder.shape) == 3:
        normalisation["exchange"] = colour_exchange(encoder)[:, :, None, None]
    return normalisation
