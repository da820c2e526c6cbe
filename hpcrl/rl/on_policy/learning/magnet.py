"""A running mean of a policy's weights, which the policy is drawn towards.

In self-play each side's gain is the other's next problem, so plain gradients circle an equilibrium. The pull
damps that, and unlike an entropy bonus it leaves no bias once the policy is still (Sokota et al. 2023,
magnetic mirror descent, arXiv:2206.05825).
"""

import numpy as np

from hpcrl.nn.arrays import Floats, Weights
from hpcrl.rl.model import NORMALISATION
from hpcrl.rl.on_policy.learning.objective import Experience, Optimised

HORIZON = 40  # Updates.


class Magnet:
    """network: one like the policy's, which is never trained."""

    def __init__(self, network: Optimised, arrays: Weights) -> None:
        self._network, self.arrays = network, {name: array.copy() for name, array in arrays.items()}

    def follow(self, arrays: Weights, version: int) -> None:
        """Take the weights that an update has made. The first few are soon forgotten."""
        share = np.float32(max(1 / HORIZON, 4 / (version + 4)))
        for name, array in arrays.items():
            is_weight = array.dtype.kind == "f" and not name.startswith(NORMALISATION)
            old = self.arrays[name]
            self.arrays[name] = old + share * (array - old) if is_weight else array.copy()

    def log_probs(self, experience: Experience) -> Floats:
        self._network.load(self.arrays)
        return self._network.evaluate(experience, for_one_step=False)[0]
