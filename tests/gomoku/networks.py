from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku import config
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.planes import encode_batch
from hpcrl.runtime.store.models import read_model

NETWORK = config.Network(blocks=2, channels=8, points=20, history=2)
TRAINED = Path(__file__).with_name("trained.h5")  # From ten minutes on 2 ranks, with network.points=0.


def snapshot_in(run):
    return Snapshot.of_model(read_model(run).model)


def lively(network=NETWORK):
    """Fresh weights leave the blocks and the heads near zero, where a mistake would not show."""
    rng, fresh = np.random.default_rng(0), untrained(network, 0)
    noise = {name: rng.normal(0, 0.08, w.shape).astype(np.float32) for name, w in fresh.weights.items()}
    return replace(fresh, weights={name: w + noise[name] for name, w in fresh.weights.items()})


def crowded_planes(rules, network, count=5):
    """Return positions with long rows of stones, and a few blocked points."""
    rng = np.random.default_rng(0)
    stones = rng.choice([0, 1, 2, -1], (count, rules.area), p=[0.45, 0.4, 0.13, 0.02]).astype(np.int16)
    plies, upright = 2 + np.arange(count, dtype=np.int16) % 2, np.tile(np.arange(rules.area), (count, 1))
    return encode_batch(Architecture.first(network).planes, rules, stones, plies, upright)
