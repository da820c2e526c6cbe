"""New weights for the line network's blocks."""

import math

import numpy as np

from hpcrl.gomoku.networks.linenet.definition import REACH
from hpcrl.gomoku.networks.planes import PATTERNS
from hpcrl.nn.arrays import Weights

UNIT_MULTIPLE = 16  # Of a message. Fewer would be no faster.
FIRST_DISTANCE_WEIGHTS = 0.3, 0.3, 0.2, 0.1


def message_units(channels: int) -> int:
    return UNIT_MULTIPLE * math.ceil(channels / 2 / UNIT_MULTIPLE)


def fresh_blocks(blocks: int, channels: int, rng: np.random.Generator) -> Weights:
    """Return blocks that are the identity."""
    units = message_units(channels)
    fresh = {
        "send": rng.normal(0, np.sqrt(2 / channels), (blocks, channels, units)),
        "source_embedding": rng.normal(0, 0.3, (blocks, PATTERNS, units)),
        "distance_weights": np.broadcast_to(
            np.array(FIRST_DISTANCE_WEIGHTS)[:, None], (blocks, REACH, units)
        ),
        "destination_embedding": rng.normal(0, 0.3, (blocks, PATTERNS, units)),
        "receive": rng.normal(0, 0.3 * np.sqrt(2 / units), (blocks, units, channels)),
        "receive_bias": np.zeros((blocks, channels)),
        "mix": np.zeros((blocks, channels, channels)),
        "mix_bias": np.zeros((blocks, channels)),
    }
    return {f"lines.{name}": np.array(array, np.float32, order="C") for name, array in fresh.items()}
