"""Balanced openings: random ones that the network's value head holds to be about even, as in KataGomo."""

import numpy as np

from hpcrl.alphazero.game import Game
from hpcrl.rl.inference import Inference

CANDIDATES, KEPT = 256, 16  # Random openings in one batch of the network, and the most that are kept of them.
SHARPNESS = 4


def balanced_openings(
    game: Game, network: Inference, count: int, rng: np.random.Generator
) -> list[list[int]]:
    """Return `count` openings. One that the network values at v is drawn with the weight (1 - v^2)^4.

    Drawing from a batch costs the same whatever the values are. Rejection sampling might never end.
    """
    openings: list[list[int]] = []
    while len(openings) < count:
        candidates = [game.candidate_opening(rng) for _ in range(CANDIDATES)]
        _, values = network.submit(game.encoding.inputs(candidates)).result()
        log_weights = SHARPNESS * np.log(np.maximum(1 - values**2, 1e-6))
        order = np.argsort(-(log_weights + rng.gumbel(size=CANDIDATES)))  # A draw without replacement.
        openings += [candidates[number] for number in order[:KEPT]]
    return openings[:count]
