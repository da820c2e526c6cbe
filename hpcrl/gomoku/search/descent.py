"""The kernels of Gomoku's search: many trees, each walked to one position that needs the network.

No node below a root has a five on the board for its mover, since that player's opponent would have had to
block it. Nodes that are won, lost or forced cost no network call.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import Layout, Position
from hpcrl.gomoku.board.rules import Stones
from hpcrl.gomoku.networks.planes import Planes, PlaneSet, Points, encode_position
from hpcrl.gomoku.search import proofs
from hpcrl.gomoku.search.proofs import FORCED, OPEN, WON
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, int64, kernel, never_inline
from hpcrl.search import gumbel, puct, tree
from hpcrl.search.tree import NONE, ROOT, Nodes

EMPTY, SEARCHING, FINISHED = 0, 1, 2
TERMINAL, NEW_LEAF = 0, 1  # Where a simulation ends.

SLOT = np.dtype(
    [
        (name, "i8")
        for name in (
            "phase",
            "ply",
            "last_ply",  # The board is full after it.
            "size",  # Nodes in use.
            "done",  # Simulations so far.
            "considered",
            "leaf",  # Where the last walk ended.
            "symmetry",
            "obvious",  # A move that needs no search, or NONE.
        )
    ]
)


class SearchParams(NamedTuple):
    simulations: int
    gumbel: bool
    value_scale: float
    c_puct: float
    unvisited_as_parent: bool
    explore: bool
    dirichlet_alpha: float
    dirichlet_weight: float
    noise_everywhere: bool
    search_forced: bool  # Search a forced move too, to learn its value.
    vcf_budget: int  # Fours that the solver may try at a root. 0 turns the solver and proofs off.


class TreeBatch(NamedTuple):
    slots: NDArray[Any]  # [B] of SLOT
    stones: Stones  # [B, A]
    nodes: Nodes  # [B, N]
    priors: Floats  # [B, N, A]
    noise: Floats  # [B, A]
    candidates: Points  # [B, considered]
    positions: NDArray[Any]  # [B] of POSITION
    layouts: NDArray[Any]  # [1] of LAYOUT


@in_place_kernel
def set_up_positions(trees: TreeBatch) -> None:
    for number in range(len(trees.slots)):
        lines.set_position(trees.layouts[0], trees.positions[number], trees.stones[number])


@kernel
def init_root(
    params: SearchParams, trees: TreeBatch, number: int, stones: Stones, ply: int, kept: int
) -> None:
    """Start a search of a position with an empty point. `kept` nodes of its tree are there already."""
    slot, nodes, priors = trees.slots[number], trees.nodes[number], trees.priors[number]
    slot.phase, slot.ply, slot.last_ply, slot.done, slot.obvious = SEARCHING, ply, ply, 0, NONE
    slot.size, slot.considered = kept, 0
    for point in range(len(stones)):
        trees.stones[number, point] = stones[point]
        slot.last_ply += stones[point] == 0
    layout, position = trees.layouts[0], trees.positions[number]
    lines.set_position(layout, position, stones)
    allowed = np.empty(len(stones), np.float32) if kept else priors[0]
    status, move = proofs.classify_root(layout, position, (ply + 1) & 1, params.vcf_budget, allowed)
    if kept and status in (OPEN, FORCED):
        slot.obvious = move if status == FORCED and not params.search_forced else NONE
        slot.phase = FINISHED if nodes[0].terminal or slot.obvious != NONE else SEARCHING
        return
    slot.size = 0
    tree.clear_node(nodes, ROOT)
    if status == FORCED and params.search_forced:
        nodes[0].untried, slot.size = move, 1
    elif status != OPEN:
        slot.phase, slot.obvious = FINISHED, move
        if status != FORCED:
            nodes[0].value = 1.0 if status == WON else -1.0


@kernel
def _prepare_root(params: SearchParams, trees: TreeBatch, number: int, rng: np.random.Generator) -> None:
    slot, priors, noise = trees.slots[number], trees.priors[number], trees.noise[number]
    slot.considered = 1
    if params.gumbel:
        gumbel.sample_noise(noise, params.explore, rng)
        slot.considered = gumbel.rank_root_actions(priors, noise, trees.candidates[number])
    elif params.explore and not params.noise_everywhere:
        tree.add_dirichlet_noise(
            trees.nodes[number], priors, ROOT, params.dirichlet_alpha, params.dirichlet_weight, rng
        )


@in_place_kernel
def _simulate(
    params: SearchParams,
    layout: Layout,
    position: Position,
    slot: Any,
    nodes: Nodes,
    priors: Floats,
    noise: Floats,
    candidates: Points,
) -> tuple[int, int]:
    """Walk down to `slot.leaf`, playing on `position`. Returns how it ended, and the ply there."""
    never_inline()
    index, ply = ROOT, slot.ply
    while not nodes[index].terminal:
        if not params.gumbel:
            mean = nodes[index].value_sum / max(1, nodes[index].visits)
            unvisited = mean if params.unvisited_as_parent else 0.0
            point, child = puct.select(nodes, priors, index, params.c_puct, max(unvisited, puct.ABOVE_A_LOSS))
        elif index:
            point, child = gumbel.select_interior(nodes, priors, index, params.value_scale)
        else:
            point, child = gumbel.select_root(
                nodes, noise, candidates, slot.considered, params.simulations, slot.done, params.value_scale
            )
        ply += 1
        lines.make_move(layout, position, point, ply)
        if child == NONE:
            child = slot.leaf = slot.size
            slot.size += 1
            tree.add_child(nodes, priors, child, index, point, 0.0, -1.0)
            node = nodes[child]
            if ply == slot.last_ply:
                node.terminal = True
            else:
                status, move = proofs.classify_leaf(
                    layout, position, point, params.vcf_budget > 0, priors[child]
                )
                has_room = slot.size + params.simulations - slot.done < len(nodes)
                if status == OPEN or (status == FORCED and not has_room):
                    return NEW_LEAF, ply
                if status == FORCED:
                    node.untried = move
                else:
                    node.terminal, node.value = True, 1.0 if status == WON else -1.0
        index = child
    slot.leaf = index
    tree.back_up(nodes, index, np.float64(nodes[index].value))
    if params.vcf_budget:
        proofs.back_up_proof(nodes, priors, index, not params.gumbel)
    return TERMINAL, ply


@in_place_kernel
def _undo_path(layout: Layout, position: Position, nodes: Nodes, index: int) -> None:
    while index:
        lines.undo_move(layout, position, int64(nodes[index].action))
        index = int64(nodes[index].parent)


@kernel
def select_leaves(
    params: SearchParams,
    trees: TreeBatch,
    symmetries: Points,
    rng: np.random.Generator,
    kinds: PlaneSet,
    planes: Planes,
    leaf_slots: Points,
) -> int:
    """Advance every search to its next request for the network. Returns the rows of `planes` filled."""
    layout, rows = trees.layouts[0], 0
    for number in range(len(trees.slots)):
        slot, position, nodes = trees.slots[number], trees.positions[number], trees.nodes[number]
        ending = TERMINAL
        while slot.phase == SEARCHING and ending == TERMINAL:
            if slot.size == 0:
                slot.size, slot.leaf, ending, ply = 1, 0, NEW_LEAF, slot.ply
            else:
                if slot.considered == 0:
                    _prepare_root(params, trees, number, rng)
                priors, noise = trees.priors[number], trees.noise[number]
                candidates = trees.candidates[number]
                ending, ply = _simulate(params, layout, position, slot, nodes, priors, noise, candidates)
            if ending == TERMINAL:
                slot.done += 1
                if slot.done == params.simulations or nodes[0].terminal:
                    slot.phase = FINISHED
            else:
                slot.symmetry = int(rng.random() * len(symmetries))
                encode_position(kinds, layout, position, ply, symmetries[slot.symmetry], planes[rows])
                leaf_slots[rows] = number
                rows += 1
            _undo_path(layout, position, nodes, slot.leaf)
    return rows


@in_place_kernel
def undo_symmetry(logits: Floats, value: float, symmetry: Points, board_logits: Floats) -> bool:
    """Undo the symmetry that the network was shown. Returns False if its answer is not finite."""
    total = np.float32(value)
    for shown in range(len(board_logits)):
        board_logits[np.uint64(symmetry[shown])] = logits[shown]
        total += logits[shown]
    return np.isfinite(total)


@kernel
def expand(
    params: SearchParams,
    trees: TreeBatch,
    symmetries: Points,
    rng: np.random.Generator,
    leaf_slots: Points,
    logits: Floats,
    values: Floats,
) -> bool:
    """Expand the last `select_leaves`, and back up their values. Returns False if one is not finite."""
    board_logits = np.empty(logits.shape[1], np.float32)
    for row in range(len(values)):
        number = leaf_slots[row]
        slot, nodes, priors = trees.slots[number], trees.nodes[number], trees.priors[number]
        if not undo_symmetry(logits[row], values[row], symmetries[slot.symmetry], board_logits):
            return False
        tree.set_priors(nodes, priors, slot.leaf, board_logits)
        if params.explore and params.noise_everywhere and not params.gumbel:
            tree.add_dirichlet_noise(
                nodes, priors, slot.leaf, params.dirichlet_alpha, params.dirichlet_weight, rng
            )
        tree.back_up(nodes, slot.leaf, np.float64(values[row]))
        if slot.leaf != 0:  # The root's own evaluation is no simulation.
            slot.done += 1
        if slot.done == params.simulations:
            slot.phase = FINISHED
    return True


@in_place_kernel
def root_policy(
    params: SearchParams, trees: TreeBatch, number: int, policy: Floats
) -> tuple[int, float, bool, int]:
    """Write the search's policy into the zeroed `policy`.

    Returns the move, its value to the mover, whether there was nothing to choose, and the simulations.
    """
    slot, nodes, priors = trees.slots[number], trees.nodes[number], trees.priors[number]
    slot.phase = EMPTY
    if slot.obvious != NONE or nodes[0].first_child == NONE:
        move = slot.obvious if slot.obvious != NONE else int64(np.argmax(priors[0]))
        policy[move] = 1.0
        return move, np.float64(nodes[0].value), slot.obvious != NONE, slot.done
    if params.gumbel:
        child = gumbel.root_policy(nodes, priors, trees.noise[number], params.value_scale, policy)
    else:
        child = puct.root_policy(nodes, policy)
    move = int64(nodes[child].action)
    if params.vcf_budget:
        move = proofs.apply_proofs(nodes, move, policy)
    child = nodes[0].first_child
    while child != NONE and nodes[child].action != move:
        child = nodes[child].next_sibling
    value = (
        np.float64(nodes[0].value) if child == NONE or nodes[0].terminal else tree.action_value(nodes, child)
    )
    return move, value, proofs.is_proven(nodes, ROOT, -1.0), slot.done
