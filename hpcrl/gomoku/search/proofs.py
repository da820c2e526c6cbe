"""What the rules and the solver can say of a position without the network, and proofs that climb the tree.

A proven node is `terminal`, with its mover's result as its value (Winands et al. 2008, MCTS-Solver).
"""

import numpy as np

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.lines import Layout, Position, is_forbidden, rules_in, stones_in
from hpcrl.gomoku.board.rules import NO_POINT, mark_legal, threats_through, winning_points
from hpcrl.gomoku.search.solver import NO_THREAT, QUICK, find_vcf, find_win, mark_defences
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, int64, kernel, never_inline
from hpcrl.search.tree import NONE, ROOT, SMALLEST_PRIOR, Nodes

OPEN, FORCED, WON, LOST = range(4)
LEAF_VCF_BUDGET = int64(24)


@in_place_kernel
def _set_one_hot(allowed: Floats, point: int) -> None:
    for other in range(len(allowed)):
        allowed[other] = other == point


@in_place_kernel
def classify_leaf(
    layout: Layout, position: Position, last_move: int, use_solver: bool, allowed: Floats
) -> tuple[int, int]:
    """Return the status for the mover, who cannot make five, and a forced move. Marks the moves to try."""
    never_inline()
    rules, stones = rules_in(layout), stones_in(layout, position)
    colour = (stones[last_move] + 1) & 1
    threats, block = threats_through(rules, stones, last_move)
    if threats > 1 or (threats and is_forbidden(layout, position, block, colour)):
        return LOST, NO_POINT
    if threats:
        _set_one_hot(allowed, block)
        return FORCED, block
    if use_solver:
        if find_vcf(layout, position, colour, LEAF_VCF_BUDGET, QUICK) != NO_POINT:
            return WON, NO_POINT
        defences = mark_defences(layout, position, colour, allowed)
        if defences == 1:
            return FORCED, int64(np.argmax(allowed))
        if defences != NO_THREAT:
            return OPEN if defences else LOST, NO_POINT
    return OPEN if mark_legal(rules, stones, colour, allowed) else LOST, NO_POINT


@kernel
def classify_root(
    layout: Layout, position: Position, colour: int, vcf_budget: int, allowed: Floats
) -> tuple[int, int]:
    """Return the status on any position and, unless it is OPEN, the move. The budget is in fours."""
    never_inline()
    rules, stones = rules_in(layout), stones_in(layout, position)
    can_win, win = winning_points(rules, stones, colour)
    threats, block = winning_points(rules, stones, 1 - colour)
    if can_win:
        return WON, win
    if not mark_legal(rules, stones, colour, allowed):
        return LOST, int64(np.argmax(stones == 0))
    any_legal = int64(np.argmax(allowed))
    if threats and not allowed[block]:
        return LOST, any_legal  # Lost, but never by a forbidden move.
    if threats > 1:
        return LOST, block
    if vcf_budget > 0:
        win = find_win(layout, position, colour, vcf_budget)
        if win != NO_POINT:
            return WON, win
    if threats:
        _set_one_hot(allowed, block)
        return FORCED, block
    if vcf_budget > 0:
        defences = mark_defences(layout, position, colour, allowed)
        if defences == 1:
            return FORCED, int64(np.argmax(allowed))
        if defences == 0:
            threat = lines.next_point(layout, position, 1 - colour, lines.WINNING_FOURS, lines.FIRST_POINT)
            if is_forbidden(layout, position, threat, colour):
                return LOST, any_legal
            return LOST, threat
    return OPEN, NO_POINT


@in_place_kernel
def is_proven(nodes: Nodes, index: int, value: float) -> bool:
    return nodes[index].terminal and nodes[index].value == value


@in_place_kernel
def back_up_proof(nodes: Nodes, priors: Floats, index: int, hide_losses: bool) -> None:
    """Carry a proof upwards: one winning move wins, and only losing ones lose. PUCT needs `hide_losses`."""
    while index and nodes[index].value:
        node, above = nodes[index], int64(nodes[index].parent)
        if node.value > 0:
            if hide_losses:
                priors[above, node.action] = node.prior = SMALLEST_PRIOR
            sibling = nodes[above].first_child
            while sibling != NONE and is_proven(nodes, sibling, 1.0):
                sibling = nodes[sibling].next_sibling
            if sibling != NONE or nodes[above].untried != NONE:
                return
        nodes[above].terminal, nodes[above].value = True, -node.value
        nodes[above].value_sum = -node.value * nodes[above].visits
        index = above


@in_place_kernel
def apply_proofs(nodes: Nodes, move: int, policy: Floats) -> int:
    """Correct a search's choice and policy: a proven win is played, and a proven loss only if all lose."""
    if is_proven(nodes, ROOT, -1.0):
        return move
    child, refuted = nodes[0].first_child, False
    while child != NONE:
        action = int64(nodes[child].action)
        if is_proven(nodes, child, -1.0):
            _set_one_hot(policy, action)
            return action
        if is_proven(nodes, child, 1.0):
            policy[action], refuted = 0.0, refuted or action == move
        elif policy[action] == 0:
            policy[action] = SMALLEST_PRIOR
        child = nodes[child].next_sibling
    if policy.sum() == 0:
        policy[nodes[0].untried] = 1.0
    total = policy.sum()
    for point in range(len(policy)):
        policy[point] /= total
    return int64(np.argmax(policy)) if refuted else move
