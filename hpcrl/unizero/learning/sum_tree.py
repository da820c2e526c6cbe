"""Drawing by weight in logarithmic time (Schaul et al. 2016)."""

import numpy as np

from hpcrl.nn.arrays import Doubles, Integers
from hpcrl.runtime.kernels import kernel

FAN = 8  # A node's children fill one cache line, so a million leaves cost few more misses than a thousand.


class SumTree:
    """Node i has the children 8i to 8i + 7. Sums are always made afresh, so rounding never builds up."""

    def __init__(self, capacity: int) -> None:
        self._first_leaf = FAN
        while self._first_leaf < capacity:
            self._first_leaf *= FAN
        self._sums = np.zeros(self._first_leaf + capacity + FAN)

    def assign(self, slots: Integers, weights: Doubles) -> None:
        _assign(self._sums, self._first_leaf + slots.astype(np.int64), weights.astype(np.float64))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Integers, Doubles]:
        """Return distinct slots and their weights. At least `count` weights must be above zero."""
        leaves, weights = np.empty(count, np.int64), np.empty(count)
        _draw(self._sums, self._first_leaf, rng.random(count), leaves, weights)
        return leaves - self._first_leaf, weights


@kernel
def _set(sums: Doubles, node: int, weight: float) -> None:
    sums[node] = weight
    while node > 1:
        node //= FAN
        total = 0.0
        for child in range(FAN):
            total += sums[FAN * node + child]
        sums[node] = total


@kernel
def _assign(sums: Doubles, leaves: Integers, weights: Doubles) -> None:
    for number in range(len(leaves)):
        _set(sums, leaves[number], weights[number])


@kernel
def _draw(sums: Doubles, first_leaf: int, chances: Doubles, leaves: Integers, weights: Doubles) -> None:
    for number in range(len(chances)):
        mass, node = chances[number] * sums[1], 1
        while node < first_leaf:
            first = node = FAN * node
            for child in range(first, first + FAN):
                if sums[child] > 0:  # If rounding carries the mass past the end, the last of these is taken.
                    node = child
                    if mass < sums[child]:
                        break
                    mass -= sums[child]
        leaves[number], weights[number] = node, sums[node]
        _set(sums, node, 0.0)
    _assign(sums, leaves, weights)
