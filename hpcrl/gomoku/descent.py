"""The kernels of Gomoku's search: many trees, each walked to one position that needs the network.

No node below a root has a win on the board for its mover, since that player's opponent would have had to
block it. So the move into a node alone decides whether the node is lost, forced or open, and lost and forced
nodes cost no network call.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.planes import Floats, Points, encode
from hpcrl.gomoku.rules import Rules, Stones, is_forbidden, mark_legal, threats_through, winning_points
from hpcrl.runtime.kernels import kernel
from hpcrl.search import gumbel, puct, tree
from hpcrl.search.tree import NONE, Nodes

EMPTY, SEARCHING, FINISHED = 0, 1, 2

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
            "leaf",  # The node that waits for the network.
            "symmetry",
            "obvious",  # A move that needs no search, or NONE.
        )
    ]
)


class Plan(NamedTuple):
    simulations: int
    gumbel: bool
    value_scale: float
    c_puct: float
    unvisited_as_parent: bool
    explore: bool
    dirichlet_alpha: float
    dirichlet_weight: float
    noise_everywhere: bool
    search_forced: bool  # Search a forced block too, to learn its value.


class Forest(NamedTuple):
    slots: NDArray[Any]  # [B] of SLOT
    stones: Stones  # [B, A]
    nodes: Nodes  # [B, N]
    priors: Floats  # [B, N, A]
    noise: Floats  # [B, A]
    candidates: Points  # [B, considered]


@kernel
def _force(nodes: Nodes, priors: Floats, index: int, point: int) -> None:
    for other in range(priors.shape[1]):
        priors[index, other] = other == point
    nodes[index].untried = point


@kernel
def plant(rules: Rules, plan: Plan, forest: Forest, number: int, stones: Stones, ply: int, kept: int) -> None:
    """Start a search of a position with an empty point. `kept` nodes of its tree are there already."""
    slot, nodes, priors = forest.slots[number], forest.nodes[number], forest.priors[number]
    slot.phase, slot.ply, slot.last_ply, slot.done, slot.obvious = SEARCHING, ply, ply, 0, NONE
    slot.size, slot.considered = kept, 0
    for point in range(len(stones)):
        forest.stones[number, point] = stones[point]
        slot.last_ply += stones[point] == 0
    colour = (ply + 1) & 1
    can_win, win = winning_points(rules, stones, colour)
    threats, block = winning_points(rules, stones, 1 - colour)
    if kept and not can_win and not threats:
        return
    slot.size = 0
    tree.clear_node(nodes, 0)
    legal = mark_legal(rules, stones, colour, priors[0])
    if can_win:
        slot.obvious, nodes[0].value = win, 1.0
    elif not legal:
        slot.obvious, nodes[0].value = np.argmax(stones == 0), -1.0
    elif threats and not priors[0, block]:
        slot.obvious, nodes[0].value = np.argmax(priors[0]), -1.0  # Lost, but never by a forbidden move.
    elif threats > 1:
        slot.obvious, nodes[0].value = block, -1.0
    elif threats and plan.search_forced:
        _force(nodes, priors, 0, block)
        slot.size = 1
    elif threats:
        slot.obvious = block
    if slot.obvious != NONE:
        slot.phase = FINISHED


@kernel
def _prepare_root(plan: Plan, forest: Forest, number: int, rng: np.random.Generator) -> None:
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
def _simulate(
    rules: Rules,
    plan: Plan,
    slot: Any,
    nodes: Nodes,
    priors: Floats,
    noise: Floats,
    candidates: Points,
    board: Stones,
) -> int:
    """Walk down once, playing on `board`. Returns the new leaf's ply, or NONE if the rules gave its value."""
    index, ply = 0, slot.ply
    while not nodes[index].terminal:
        if not plan.gumbel:
            mean = nodes[index].value_sum / max(1, nodes[index].visits)
            point, child = puct.select(nodes, priors, index, plan.c_puct, mean * plan.unvisited_as_parent)
        elif index:
            point, child = gumbel.select_inside(nodes, priors, index, plan.value_scale)
        elif slot.done < slot.considered:
            point, child = candidates[slot.done], NONE
        else:
            due = gumbel.visits_due(slot.considered, plan.simulations, slot.done)
            child = gumbel.best_root_child(nodes, noise, plan.value_scale, due)
            point = nodes[child].action
        ply += 1
        board[point] = ply
        if child == NONE:
            child, colour = slot.size, (ply + 1) & 1
            slot.size += 1
            tree.add_child(nodes, priors, child, index, point, 0.0, -1.0)
            threats, block = threats_through(rules, board, point)
            if ply == slot.last_ply:
                nodes[child].terminal = True
            elif threats > 1 or (threats and is_forbidden(rules, board, block, colour)):
                nodes[child].terminal, nodes[child].value = True, -1.0
            elif threats:
                _force(nodes, priors, child, block)
                if slot.size + plan.simulations - slot.done >= len(nodes):  # No room to follow the line.
                    slot.leaf = child
                    return ply
            elif mark_legal(rules, board, colour, priors[child]):
                slot.leaf = child
                return ply
            else:
                nodes[child].terminal, nodes[child].value = True, -1.0
        index = child
    tree.back_up(nodes, index, np.float64(nodes[index].value))
    return NONE


@kernel
def gather(
    rules: Rules,
    plan: Plan,
    forest: Forest,
    symmetries: Points,
    rng: np.random.Generator,
    planes: Floats,
    asking: Points,
) -> int:
    """Advance every search to its next question for the network. Returns the rows of `planes` filled."""
    board = np.empty(forest.stones.shape[1], np.int16)
    rows = 0
    for number in range(len(forest.slots)):
        slot = forest.slots[number]
        while slot.phase == SEARCHING:
            for point in range(len(board)):
                board[point] = forest.stones[number, point]
            if slot.size == 0:
                slot.size, slot.leaf, ply = 1, 0, slot.ply
            else:
                if slot.considered == 0:
                    _prepare_root(plan, forest, number, rng)
                nodes, priors = forest.nodes[number], forest.priors[number]
                ply = _simulate(
                    rules, plan, slot, nodes, priors, forest.noise[number], forest.candidates[number], board
                )
            if ply != NONE:
                slot.symmetry = int(rng.random() * len(symmetries))
                encode(board, ply, symmetries[slot.symmetry], planes[rows])
                asking[rows] = number
                rows += 1
                break
            slot.done += 1
            if slot.done == plan.simulations:
                slot.phase = FINISHED
    return rows


@kernel
def absorb(
    plan: Plan,
    forest: Forest,
    symmetries: Points,
    rng: np.random.Generator,
    asking: Points,
    logits: Floats,
    values: Floats,
) -> bool:
    """Take the network's answers to the last `gather`. Returns False if one is not finite."""
    unturned = np.empty(logits.shape[1], np.float32)
    for row in range(len(values)):
        slot, nodes, priors = forest.slots[asking[row]], forest.nodes[asking[row]], forest.priors[asking[row]]
        total = np.float64(values[row])
        for shown in range(len(unturned)):
            unturned[symmetries[slot.symmetry, shown]] = logits[row, shown]
            total += logits[row, shown]
        if not np.isfinite(total):
            return False
        tree.set_priors(nodes, priors, slot.leaf, unturned)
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
def conclude(plan: Plan, forest: Forest, number: int, policy: Floats) -> tuple[int, float]:
    """Write the search's policy into the zeroed `policy`. Returns the move, and its value to the mover."""
    slot, nodes, priors = forest.slots[number], forest.nodes[number], forest.priors[number]
    slot.phase = EMPTY
    if slot.obvious != NONE or nodes[0].first_child == NONE:
        move = slot.obvious if slot.obvious != NONE else np.argmax(priors[0])
        policy[move] = 1.0
        return int(move), np.float64(nodes[0].value)
    if plan.gumbel:
        child = gumbel.conclude(nodes, priors, forest.noise[number], plan.value_scale, policy)
    else:
        child = puct.conclude(nodes, policy)
    return int(nodes[child].action), tree.action_value(nodes, child)
