"""Many leaves of one tree in each network batch, kept apart by virtual losses (Chaslot et al. 2008)."""

import numpy as np

from hpcrl.gomoku.networks.planes import Planes, PlaneSet, Points, encode_position
from hpcrl.gomoku.search import descent, transpositions
from hpcrl.gomoku.search.descent import NEW_LEAF, TERMINAL, SearchParams, TreeBatch
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import int64, kernel
from hpcrl.search import tree
from hpcrl.search.tree import NONE, Nodes

VIRTUAL_LOSS = 0.5
PATHS_PER_ROW = 3  # Bounds a batch's time, since many paths end without a request.
NO_ROW = -1


@kernel
def _add_along_path(nodes: Nodes, index: int, visits: int, loss: float, value: float) -> None:
    """Update a leaf's path. `loss` goes against whoever chose each node, and `value` flips each ply."""
    while index != NONE:
        node = nodes[index]
        node.visits += visits
        node.value_sum = node.value * node.visits if node.terminal else node.value_sum + loss + value
        index, value = int64(node.parent), -value


@kernel
def select_leaves(
    params: SearchParams,
    trees: TreeBatch,
    symmetries: Points,
    seed: int,
    table: transpositions.Table,
    kinds: PlaneSet,
    planes: Planes,
    paths: Points,
) -> tuple[int, int]:
    """Fill rows of `planes`, and of `paths` [PATHS_PER_ROW x rows, 2] with each leaf and its symmetry.

    Returns how many of each. A walk that meets a waiting leaf has NO_ROW, and only steers the next ones away.
    """
    layout, position, slot = trees.layouts[0], trees.positions[0], trees.slots[0]
    nodes, priors, noise, candidates = trees.nodes[0], trees.priors[0], trees.noise[0], trees.candidates[0]
    rows = count = 0
    for _ in range(len(paths)):
        is_full = slot.size + slot.last_ply - slot.ply >= len(nodes)  # A forced line can run to the end.
        if slot.size == 0:
            slot.size, slot.leaf, ending, ply = 1, 0, NEW_LEAF, slot.ply
        elif nodes[0].terminal or is_full or slot.done == params.simulations:
            slot.phase = descent.FINISHED
            break
        else:
            ending, ply = descent.simulate(params, layout, position, slot, nodes, priors, noise, candidates)
            slot.done += ending != descent.COLLISION
        if ending == NEW_LEAF and transpositions.expand_from_twin(
            layout, nodes, priors, slot.leaf, table, seed
        ):
            _add_along_path(nodes, slot.leaf, 1, 0.0, np.float64(nodes[slot.leaf].value))
        elif ending != TERMINAL:
            paths[count, 0], paths[count, 1] = slot.leaf, NO_ROW
            if ending == NEW_LEAF:
                paths[count, 1] = ((seed % 2**20 + slot.leaf) * 2654435761 >> 16) % len(symmetries)
                encode_position(kinds, layout, position, ply, symmetries[paths[count, 1]], planes[rows])
                rows += 1
            count += 1
            _add_along_path(nodes, slot.leaf, 1, VIRTUAL_LOSS, 0.0)
        descent.undo_path(layout, position, nodes, slot.leaf)
        if rows == len(planes) or slot.leaf == 0:
            break
    return rows, count


@kernel
def expand(trees: TreeBatch, symmetries: Points, paths: Points, logits: Floats, values: Floats) -> bool:
    """Undo one `select_leaves`'s virtual losses, and expand its leaves. False if one is not finite."""
    nodes, priors, board_logits = trees.nodes[0], trees.priors[0], np.empty(trees.stones.shape[1], np.float32)
    row = 0
    for number in range(len(paths)):
        leaf, symmetry = paths[number, 0], paths[number, 1]
        if symmetry == NO_ROW:
            _add_along_path(nodes, leaf, -1, -VIRTUAL_LOSS, 0.0)
            continue
        if not descent.undo_symmetry(logits[row], values[row], symmetries[symmetry], board_logits):
            return False
        tree.set_priors(nodes, priors, leaf, board_logits)
        nodes[leaf].value = values[row]
        _add_along_path(nodes, leaf, 0, -VIRTUAL_LOSS, np.float64(values[row]))
        row += 1
    return True


@kernel
def visit_lead(nodes: Nodes) -> tuple[int, int]:
    """Return the root's visits, and by how many its most visited sound move leads the next."""
    most = second = 0
    child = nodes[0].first_child
    while child != NONE:
        visits = 0 if nodes[child].terminal and nodes[child].value > 0 else int64(nodes[child].visits)
        most, second = max(most, visits), max(second, min(most, visits))
        child = nodes[child].next_sibling
    return int64(nodes[0].visits), most - second


@kernel
def advance_root(nodes: Nodes, priors: Floats, size: int, moves: Points) -> int:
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
