"""A run's earlier policies, which its agents also play against."""

import numpy as np

from hpcrl.nn.arrays import Weights
from hpcrl.runtime.store.storage import Tree


class Pool:
    """Keeps at most `size` versions, spread evenly over the run. Once full, it drops every other one."""

    def __init__(self, size: int, saved: Tree | None) -> None:
        self._size, self._spacing = size, saved["spacing"] if saved else 1
        members = saved["members"].items() if saved else ()
        self.members: dict[int, Weights] = {int(version): arrays for version, arrays in members}

    def offer(self, version: int, arrays: Weights) -> None:
        if self.members and version < max(self.members) + self._spacing:
            return
        self.members[version] = {name: array.copy() for name, array in arrays.items()}
        while len(self.members) > self._size:
            kept = sorted(self.members, reverse=True)[::2]
            self.members, self._spacing = {one: self.members[one] for one in kept}, 2 * self._spacing

    def draw(self, rng: np.random.Generator) -> Weights:
        return self.members[rng.choice(sorted(self.members))]

    def state(self) -> Tree:
        members = {str(version): arrays for version, arrays in self.members.items()}
        return {"spacing": self._spacing, "members": members}
