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
from hpcrl.gomoku.network.planes import Floats, Points, encode_position
from hpcrl.gomoku.search import proofs
from hpcrl.gomoku.search.proofs import FORCED, LOST, OPEN, WON
from hpcrl.runtime.kernels import int64, kernel, never_inline
from hpcrl.search import gumbel, puct, tree
from hpcrl.search.tree import NONE, Nodes

EMPTY, SEARCHING, FINISHED = 0, 1, 2
SETTLED, ASKS, WAITS = (
    0,
    1,
    2,
)  # A walk ends at a known value, at a new leaf, or at one that is already asked.
ABOVE_A_LOSS = -1 + 1e-9  # An untried move is always tried before a refuted one.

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
    unvisited_penalty: float
    explore: bool
    dirichlet_alpha: float
    dirichlet_weight: float
    noise_everywhere: bool
    search_forced: bool  # Search a forced move too, to learn its value.
    fours: int  # That the solver may try at a root. 0 turns the solver and proofs off.


class TreeBatch(NamedTuple):
    slots: NDArray[Any]  # [B] of SLOT
    stones: Stones  # [B, A]
    nodes: Nodes  # [B, N]
    priors: Floats  # [B, N, A]
    noise: Floats  # [B, A]
    candidates: Points  # [B, considered]
    positions: NDArray[Any]  # [B] of POSITION
    layouts: NDArray[Any]  # [1] of LAYOUT


@kernel
def set_up_positions(forest: TreeBatch) -> None:
    for number in range(len(forest.slots)):
        lines.set_up(forest.layouts[0], forest.positions[number], forest.stones[number])


@kernel
def plant(plan: SearchParams, forest: TreeBatch, number: int, stones: Stones, ply: int, kept: int) -> None:
    """Start a search of a position with an empty point. `kept` nodes of its tree are there already."""
    slot, nodes, priors = forest.slots[number], forest.nodes[number], forest.priors[number]
    slot.phase, slot.ply, slot.last_ply, slot.done, slot.obvious = SEARCHING, ply, ply, 0, NONE
    slot.size, slot.considered = kept, 0
    for point in range(len(stones)):
        forest.stones[number, point] = stones[point]
        slot.last_ply += stones[point] == 0
    layout, position = forest.layouts[0], forest.positions[number]
    lines.set_up(layout, position, stones)
    allowed = np.empty(len(stones), np.float32) if kept else priors[0]
    verdict, move = proofs.judge_root(layout, position, (ply + 1) & 1, plan.fours, allowed)
    if kept and verdict in (OPEN, FORCED):
        slot.obvious = move if verdict == FORCED and not plan.search_forced else NONE
        slot.phase = FINISHED if nodes[0].terminal or slot.obvious != NONE else SEARCHING
        return
    slot.size = 0
    tree.clear_node(nodes, 0)
    if verdict == FORCED and plan.search_forced:
        nodes[0].untried, slot.size = move, 1
    elif verdict != OPEN:
        slot.phase, slot.obvious = FINISHED, move
        nodes[0].value = (verdict == WON) - np.float32(verdict == LOST)


@kernel
def _prepare_root(plan: SearchParams, forest: TreeBatch, number: int, rng: np.random.Generator) -> None:
    slot, priors, noise = forest.slots[number], forest.priors[number], forest.noise[number]
    slot.considered = 1
    if plan.gumbel:
        for point in range(len(noise)):
            noise[point] = -np.log(-np.log(max(rng.random(), 1e-300))) if plan.explore else 0.0
        slot.considered = gumbel.rank_root_actions(priors, noise, forest.candidates[number])
    elif plan.explore and not plan.noise_everywhere:
        tree.add_dirichlet_noise(
            forest.nodes[number], priors, 0, plan.dirichlet_alpha, plan.dirichlet_weight, rng
        )


@kernel
def walk(
    plan: SearchParams,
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
    index, ply = 0, slot.ply
    while not nodes[index].terminal:
        slot.leaf = index
        if nodes[index].untried == NONE and nodes[index].first_child == NONE:
            return WAITS, ply
        if not plan.gumbel:
            mean = nodes[index].value_sum / max(1, nodes[index].visits)
            unvisited = max(mean * plan.unvisited_as_parent - plan.unvisited_penalty, ABOVE_A_LOSS)
            point, child = puct.select(nodes, priors, index, plan.c_puct, unvisited)
        elif index:
            point, child = gumbel.select_interior(nodes, priors, index, plan.value_scale)
        elif slot.done < slot.considered:
            point, child = candidates[slot.done], NONE
        else:
            due = gumbel.considered_visits(slot.considered, plan.simulations, slot.done)
            child = gumbel.best_root_child(nodes, noise, plan.value_scale, due)
            point = nodes[child].action
        ply += 1
        lines.put(layout, position, point, ply)
        if child == NONE:
            child = slot.leaf = slot.size
            slot.size += 1
            tree.add_child(nodes, priors, child, index, point, 0.0, -1.0)
            node = nodes[child]
            if ply == slot.last_ply:
                node.terminal = True
            else:
                verdict, move = proofs.judge_leaf(layout, position, point, plan.fours > 0, priors[child])
                has_room = slot.size + plan.simulations - slot.done < len(nodes)
                if verdict == OPEN or (verdict == FORCED and not has_room):
                    return ASKS, ply
                if verdict == FORCED:
                    node.untried = move
                else:
                    node.terminal, node.value = True, 1.0 if verdict == WON else -1.0
        index = child
    slot.leaf = index
    tree.back_up(nodes, index, np.float64(nodes[index].value))
    if plan.fours:
        proofs.prove_upwards(nodes, priors, index, not plan.gumbel)
    return SETTLED, ply


@kernel
def rewind(layout: Layout, position: Position, nodes: Nodes, index: int) -> None:
    while index:
        lines.lift(layout, position, int64(nodes[index].action))
        index = int64(nodes[index].parent)


@kernel
def gather(
    plan: SearchParams,
    forest: TreeBatch,
    symmetries: Points,
    rng: np.random.Generator,
    planes: Floats,
    asking: Points,
) -> int:
    """Advance every search to its next question for the network. Returns the rows of `planes` filled."""
    layout, rows = forest.layouts[0], 0
    for number in range(len(forest.slots)):
        slot, position, nodes = forest.slots[number], forest.positions[number], forest.nodes[number]
        ending = SETTLED
        while slot.phase == SEARCHING and ending == SETTLED:
            if slot.size == 0:
                slot.size, slot.leaf, ending, ply = 1, 0, ASKS, slot.ply
            else:
                if slot.considered == 0:
                    _prepare_root(plan, forest, number, rng)
                priors, noise, candidates = (
                    forest.priors[number],
                    forest.noise[number],
                    forest.candidates[number],
                )
                ending, ply = walk(plan, layout, position, slot, nodes, priors, noise, candidates)
            if ending == SETTLED:
                slot.done += 1
                if slot.done == plan.simulations or nodes[0].terminal:
                    slot.phase = FINISHED
            else:
                slot.symmetry = int(rng.random() * len(symmetries))
                encode_position(layout, position, ply, symmetries[slot.symmetry], planes[rows])
                asking[rows] = number
                rows += 1
            rewind(layout, position, nodes, slot.leaf)
    return rows


@kernel
def unturn(logits: Floats, value: float, symmetry: Points, upright: Floats) -> bool:
    """Undo the symmetry that the network was shown. Returns False if its answer is not finite."""
    total = np.float32(value)
    for shown in range(len(upright)):
        upright[np.uint64(symmetry[shown])] = logits[shown]
        total += logits[shown]
    return np.isfinite(total)


@kernel
def absorb(
    plan: SearchParams,
    forest: TreeBatch,
    symmetries: Points,
    rng: np.random.Generator,
    asking: Points,
    logits: Floats,
    values: Floats,
) -> bool:
    """Take the network's answers to the last `gather`. Returns False if one is not finite."""
    upright = np.empty(logits.shape[1], np.float32)
    for row in range(len(values)):
        slot, nodes, priors = forest.slots[asking[row]], forest.nodes[asking[row]], forest.priors[asking[row]]
        if not unturn(logits[row], values[row], symmetries[slot.symmetry], upright):
            return False
        tree.set_priors(nodes, priors, slot.leaf, upright)
        if plan.explore and plan.noise_everywhere and not plan.gumbel:
            tree.add_dirichlet_noise(
                nodes, priors, slot.leaf, plan.dirichlet_alpha, plan.dirichlet_weight, rng
            )
        tree.back_up(nodes, slot.leaf, np.float64(values[row]))
        slot.done += slot.leaf != 0
        if slot.done == plan.simulations:
            slot.phase = FINISHED
    return True


@kernel
def conclude(
    plan: SearchParams, forest: TreeBatch, number: int, policy: Floats
) -> tuple[int, float, bool, int]:
    """Write the search's policy into the zeroed `policy`.

    Returns the move, its value to the mover, whether there was nothing to choose, and the simulations.
    """
    slot, nodes, priors = forest.slots[number], forest.nodes[number], forest.priors[number]
    slot.phase = EMPTY
    if slot.obvious != NONE or nodes[0].first_child == NONE:
        move = slot.obvious if slot.obvious != NONE else int64(np.argmax(priors[0]))
        policy[move] = 1.0
        return move, np.float64(nodes[0].value), slot.obvious != NONE, slot.done
    if plan.gumbel:
        child = gumbel.root_policy(nodes, priors, forest.noise[number], plan.value_scale, policy)
    else:
        child = puct.root_policy(nodes, policy)
    move = int64(nodes[child].action)
    if plan.fours:
        move = proofs.respect_proofs(nodes, move, policy)
    child = nodes[0].first_child
    while child != NONE and nodes[child].action != move:
        child = nodes[child].next_sibling
    value = (
        np.float64(nodes[0].value) if child == NONE or nodes[0].terminal else tree.action_value(nodes, child)
    )
    return move, value, proofs.is_proven(nodes, 0, -1.0), slot.done
