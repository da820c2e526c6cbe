"""A table of one tree's positions, so that one which is reached in another order needs no network call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.lines import Layout
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import int64, kernel
from hpcrl.search import tree
from hpcrl.search.tree import NONE, Nodes

Table = NDArray[Any]  # Of ENTRY. Its length is a power of two.
ENTRY = np.dtype([("key", "i8"), ("node", "i8")])


@kernel
def _key(layout: Layout, nodes: Nodes, index: int, salt: int) -> int:
    """Return the Zobrist key of the moves from the root. A new salt empties the table."""
    key, side = salt, 0
    while index:
        key ^= layout.keys[side, nodes[index].action]
        index, side = int64(nodes[index].parent), 1 - side
    return key


@kernel
def enter_all(layout: Layout, nodes: Nodes, size: int, table: Table, salt: int) -> None:
    """Enter the nodes of a tree that was kept. The first of each position, which has had most time, stays."""
    for index in range(size - 1, 0, -1):
        key = _key(layout, nodes, index, salt)
        entry = table[key & (len(table) - 1)]
        entry.key, entry.node = key, index


@kernel
def expand_from_twin(
    layout: Layout, nodes: Nodes, priors: Floats, leaf: int, table: Table, salt: int
) -> bool:
    """Give a new leaf the priors and the mean value of a node with its position, or else enter it."""
    key = _key(layout, nodes, leaf, salt)
    entry = table[key & (len(table) - 1)]
    if entry.key != key:
        entry.key, entry.node = key, leaf
        return False
    twin = nodes[entry.node]
    if twin.untried == NONE and twin.first_child == NONE:  # It is still waiting for the network.
        return False
    for action in range(priors.shape[1]):
        priors[leaf, action] = priors[entry.node, action]
    tree.find_untried(nodes, priors, leaf)
    nodes[leaf].value = twin.value_sum / twin.visits
    return True
