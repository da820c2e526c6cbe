"""The kernels of the search. They choose moves and keep values, and leave making the moves to Python.

Where the mover changes, a node's discount is -1, and otherwise 1. So turns need not alternate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.runtime.kernels import int64, kernel
from hpcrl.search import gumbel, puct, tree
from hpcrl.search.tree import NONE, ROOT, Nodes

EMPTY, SEARCHING, FINISHED = 0, 1, 2

# `size` counts nodes, and `done` simulations. `leaf` waits for the network.
SLOT = np.dtype([(name, "i8") for name in ("phase", "size", "done", "considered", "leaf")])


class SearchParams(NamedTuple):
    simulations: int
    gumbel: bool
    value_scale: float
    c_puct: float
    unvisited_as_parent: bool
    solver: bool
    explore: bool
    dirichlet_alpha: float
    dirichlet_weight: float
    noise_everywhere: bool


class TreeBatch(NamedTuple):
    slots: NDArray[Any]  # [B] of SLOT
    nodes: Nodes  # [B, N]
    movers: NDArray[np.int8]  # [B, N]
    priors: Floats  # [B, N, A]
    noise: Floats  # [B, A]
    candidates: Integers  # [B, considered]


@kernel
def _choose(params: SearchParams, trees: TreeBatch, number: int, index: int) -> tuple[int, int]:
    """Return a node's next action, and its child or NONE."""
    slot, nodes, priors = trees.slots[number], trees.nodes[number], trees.priors[number]
    if not params.gumbel:
        mean = nodes[index].value_sum / nodes[index].visits if params.unvisited_as_parent else 0.0
        return puct.select(nodes, priors, index, params.c_puct, max(mean, puct.ABOVE_A_LOSS))
    if index != ROOT:
        return gumbel.select_interior(nodes, priors, index, params.value_scale)
    noise, candidates = trees.noise[number], trees.candidates[number]
    return gumbel.select_root(
        nodes, noise, candidates, slot.considered, params.simulations, slot.done, params.value_scale
    )


@kernel
def _back_up_proof(nodes: Nodes, index: int) -> None:
    """Mark the ancestors of a finished game whose values are now certain (Winands et al. 2008)."""
    while index != ROOT:
        best, index = tree.action_value(nodes, index), int64(nodes[index].parent)
        node = nodes[index]
        if best < 1:
            if node.untried != NONE:
                return
            child = node.first_child
            while child != NONE:
                if not nodes[child].terminal:
                    return
                best, child = max(best, tree.action_value(nodes, child)), nodes[child].next_sibling
        node.terminal, node.value, node.value_sum = True, best, best * node.visits


@kernel
def _count_simulation(params: SearchParams, slot: Any, nodes: Nodes) -> None:
    slot.done += 1
    if slot.done == params.simulations or nodes[0].terminal:
        slot.phase = FINISHED


@kernel
def select_moves(params: SearchParams, trees: TreeBatch, requests: Integers) -> int:
    """Walk each search to an untried move. Write its slot, node and action to `requests`, and count them.

    A search that has only just begun asks for its root, with NONE.
    """
    count = 0
    for number in range(len(trees.slots)):
        slot, nodes = trees.slots[number], trees.nodes[number]
        index = action = int64(NONE)
        child = ROOT if slot.size else int64(NONE)
        while slot.phase == SEARCHING and child != NONE:
            if nodes[child].terminal:
                tree.back_up(nodes, child, np.float64(nodes[child].value))
                _count_simulation(params, slot, nodes)
                child = ROOT
            else:
                index = child
                action, child = _choose(params, trees, number, index)
        if slot.phase == SEARCHING:
            requests[count, 0], requests[count, 1], requests[count, 2] = number, index, action
            count += 1
    return count


@kernel
def add_leaves(
    params: SearchParams, trees: TreeBatch, requests: Integers, movers: Integers, outcomes: Integers
) -> None:
    """Add a node for each request. A finished game has the mover NONE, and player 0's outcome."""
    for row in range(len(requests)):
        number, parent, action = requests[row, 0], requests[row, 1], requests[row, 2]
        slot, nodes, own_movers = trees.slots[number], trees.nodes[number], trees.movers[number]
        leaf = slot.leaf = slot.size
        slot.size += 1
        own_movers[leaf] = max(movers[row], 0)
        if parent == NONE:
            tree.clear_node(nodes, ROOT)
            continue
        discount = 1.0 if own_movers[leaf] == own_movers[parent] else -1.0
        tree.add_child(nodes, trees.priors[number], leaf, parent, action, 0.0, discount)
        if movers[row] == NONE:
            nodes[leaf].terminal = True
            tree.back_up(nodes, leaf, np.float64(outcomes[row]))
            if params.solver:
                _back_up_proof(nodes, leaf)
            _count_simulation(params, slot, nodes)


@kernel
def expand(
    params: SearchParams,
    trees: TreeBatch,
    rng: np.random.Generator,
    numbers: Integers,
    legal: NDArray[np.bool_],
    logits: Floats,
    values: Floats,
) -> None:
    """Give the leaves of these slots their priors, and back up their values."""
    for row in range(len(numbers)):
        number = numbers[row]
        slot, nodes, priors = trees.slots[number], trees.nodes[number], trees.priors[number]
        for action in range(legal.shape[1]):
            priors[slot.leaf, action] = legal[row, action]
        tree.set_priors(nodes, priors, slot.leaf, logits[row])
        if params.explore and not params.gumbel and (params.noise_everywhere or slot.leaf == ROOT):
            tree.add_dirichlet_noise(
                nodes, priors, slot.leaf, params.dirichlet_alpha, params.dirichlet_weight, rng
            )
        tree.back_up(nodes, slot.leaf, np.float64(values[row]))
        if slot.leaf != ROOT:  # The root's own evaluation is no simulation.
            _count_simulation(params, slot, nodes)
        elif params.gumbel:
            noise = trees.noise[number]
            gumbel.sample_noise(noise, params.explore, rng)
            slot.considered = gumbel.rank_root_actions(priors, noise, trees.candidates[number])


@kernel
def root_policy(params: SearchParams, trees: TreeBatch, number: int, policy: Floats) -> tuple[int, float]:
    """Write the search's policy into the zeroed `policy`. Return the move, and its value to the mover."""
    nodes, priors = trees.nodes[number], trees.priors[number]
    if params.gumbel:
        chosen = gumbel.root_policy(nodes, priors, trees.noise[number], params.value_scale, policy)
    else:
        chosen = puct.root_policy(nodes, policy)
    if nodes[0].terminal:
        return _proven_move(nodes, policy), np.float64(nodes[0].value)
    if not (nodes[chosen].terminal and tree.action_value(nodes, chosen) == -1):
        return int64(nodes[chosen].action), tree.action_value(nodes, chosen)
    return _unrefuted_move(nodes)


@kernel
def _proven_move(nodes: Nodes, policy: Floats) -> int:
    """Return the move that has the root's value and took longest to prove, where a foe may still go wrong."""
    best, child = NONE, nodes[0].first_child
    while child != NONE:
        has_the_value = nodes[child].terminal and tree.action_value(nodes, child) == nodes[0].value
        if has_the_value and (best == NONE or nodes[child].visits > nodes[best].visits):
            best = child
        child = nodes[child].next_sibling
    if nodes[0].value == 1:
        for action in range(len(policy)):
            policy[action] = action == nodes[best].action
    return int64(nodes[best].action)


@kernel
def _unrefuted_move(nodes: Nodes) -> tuple[int, float]:
    """Return the best tried move and its value, or an untried one if all of those lose."""
    move, best, child = nodes[0].untried, -1.0, nodes[0].first_child
    while child != NONE:
        if move == NONE or tree.action_value(nodes, child) > best:
            move, best = nodes[child].action, tree.action_value(nodes, child)
        child = nodes[child].next_sibling
    return int64(move), best
