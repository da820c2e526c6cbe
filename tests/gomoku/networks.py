import numpy as np

from hpcrl.gomoku import config
from hpcrl.gomoku.network.weights import random_weights

NETWORK = config.Network(blocks=2, channels=8, points=20, history=2)


def lively_weights(network=NETWORK):
    """Fresh weights leave the blocks and the heads near zero, where a mistake would not show."""
    rng = np.random.default_rng(0)
    return {
        name: w if name == "points" else w + rng.normal(0, 0.08, w.shape).astype(np.float32)
        for name, w in random_weights(network, 0).items()
    }
