import numpy as np

from hpcrl.gomoku import config
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.network.planes import encode_batch
from hpcrl.gomoku.network.weights import input_planes, random_weights

NETWORK = config.Network(blocks=2, channels=8, points=20, history=2)


def lively_weights(network=NETWORK):
    """Fresh weights leave the blocks and the heads near zero, where a mistake would not show."""
    rng = np.random.default_rng(0)
    return {
        name: w if name == "points" else w + rng.normal(0, 0.08, w.shape).astype(np.float32)
        for name, w in random_weights(network, 0).items()
    }


def crowded_planes(rules, network, count=5):
    """Return positions with long rows of stones, and a few blocked points."""
    rng = np.random.default_rng(0)
    stones = rng.choice([0, 1, 2, -1], (count, rules.area), p=[0.45, 0.4, 0.13, 0.02]).astype(np.int16)
    planes = np.empty((count, input_planes(network), rules.area), np.uint8)
    upright = np.tile(np.arange(rules.area), (count, 1))
    encode_batch(layout_of(rules), stones, 2 + np.arange(count, dtype=np.int16) % 2, upright, planes)
    return planes.reshape(count, -1, rules.height, rules.width)
