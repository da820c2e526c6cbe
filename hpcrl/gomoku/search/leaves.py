"""Many leaves of one tree in each network batch, kept apart by virtual losses (Chaslot et al. 2008)."""

import numpy as np

from hpcrl.gomoku.network.planes import Floats, Points, encode_position
from hpcrl.gomoku.search import descent
from hpcrl.gomoku.search.descent import ASKS, SETTLED, SearchParams, TreeBatch
from hpcrl.runtime.kernels import int64, kernel
from hpcrl.search import tree
from hpcrl.search.tree import NONE, Nodes

VIRTUAL_LOSS = 0.5
WALKS_PER_ROW = 3  # Bounds a batch's time, since many walks end without a question.
NO_ROW = -1


@kernel
def _add_along_path(nodes: Nodes, index: int, visits: int, loss: float, value: float) -> None:
    """`loss` goes against whoever chose each node, and `value` is the leaf's, which changes sign each ply."""
    while index != NONE:
        node = nodes[index]
        node.visits += visits
        node.value_sum = node.value * node.visits if node.terminal else node.value_sum + loss + value
        index, value = int64(node.parent), -value


@kernel
def gather(
    plan: SearchParams, forest: TreeBatch, symmetries: Points, salt: int, planes: Floats, walks: Points
) -> tuple[int, int]:
    """Fill rows of `planes`, and of `walks` [WALKS_PER_ROW x rows, 2] with each leaf and its symmetry.

    Returns how many of each. A walk that meets a waiting leaf has NO_ROW, and only steers the next ones away.
    """
    layout, position, slot = forest.layouts[0], forest.positions[0], forest.slots[0]
    nodes, priors, noise, candidates = (
        forest.nodes[0],
        forest.priors[0],
        forest.noise[0],
        forest.candidates[0],
    )
    rows = count = 0
    for _ in range(len(walks)):
        is_full = slot.size + slot.last_ply - slot.ply >= len(nodes)  # A forced line can run to the end.
        if slot.size == 0:
            slot.size, slot.leaf, ending, ply = 1, 0, ASKS, slot.ply
        elif nodes[0].terminal or is_full or slot.done == plan.simulations:
            slot.phase = descent.FINISHED
            break
        else:
            ending, ply = descent.walk(plan, layout, position, slot, nodes, priors, noise, candidates)
            slot.done += ending != descent.WAITS
        if ending != SETTLED:
            walks[count, 0], walks[count, 1] = slot.leaf, NO_ROW
            if ending == ASKS:
                walks[count, 1] = ((salt + slot.leaf) * 2654435761 >> 16) % len(symmetries)
                encode_position(layout, position, ply, symmetries[walks[count, 1]], planes[rows])
                rows += 1
            count += 1
            _add_along_path(nodes, slot.leaf, 1, VIRTUAL_LOSS, 0.0)
        descent.rewind(layout, position, nodes, slot.leaf)
        if rows == len(planes) or slot.leaf == 0:
            break
    return rows, count


@kernel
def absorb(forest: TreeBatch, symmetries: Points, walks: Points, logits: Floats, values: Floats) -> bool:
    """Take back the virtual losses of one `gather`, and put in its answers. False if one is not finite."""
    nodes, priors, upright = forest.nodes[0], forest.priors[0], np.empty(forest.stones.shape[1], np.float32)
    row = 0
    for number in range(len(walks)):
        leaf, symmetry = walks[number, 0], walks[number, 1]
        if symmetry == NO_ROW:
            _add_along_path(nodes, leaf, -1, -VIRTUAL_LOSS, 0.0)
            continue
        if not descent.unturn(logits[row], values[row], symmetries[symmetry], upright):
            return False
        tree.set_priors(nodes, priors, leaf, upright)
        nodes[leaf].value = values[row]
        _add_along_path(nodes, leaf, 0, -VIRTUAL_LOSS, np.float64(values[row]))
        row += 1
    return True


@kernel
def standing(nodes: Nodes) -> tuple[int, int]:
    """Return the root's visits, and by how many its most visited sound move leads the next."""
    most = second = 0
    child = nodes[0].first_child
    while child != NONE:
        visits = 0 if nodes[child].terminal and nodes[child].value > 0 else int64(nodes[child].visits)
        most, second = max(most, visits), max(second, min(most, visits))
        child = nodes[child].next_sibling
    return int64(nodes[0].visits), most - second


@kernel
def keep_line(nodes: Nodes, priors: Floats, size: int, moves: Points) -> int:
    """Make the node after these moves the root, with its proof if it has one. Returns the new size, or 0."""
    for move in moves:
        child = nodes[0].first_child if size else NONE
        while child != NONE and nodes[child].action != move:
            child = nodes[child].next_sibling
        if child == NONE or nodes[child].first_child == NONE:
            return 0
        proven, nodes[child].terminal = nodes[child].terminal, False
        size = tree.keep_subtree(nodes, priors, size, move)
        nodes[0].terminal = proven
    return size
