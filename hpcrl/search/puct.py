"""AlphaZero's choice of action (Silver et al. 2018, Science 362)."""

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel
from hpcrl.search.tree import NONE, Nodes, action_value

# The least value to assume for an untried move, so that one is always tried before a refuted one.
ABOVE_A_LOSS = -1 + 1e-9


@in_place_kernel
def select(nodes: Nodes, priors: Floats, index: int, c: float, unvisited_value: float) -> tuple[int, int]:
    """Return the action with the largest Q + c P sqrt(N) / (1 + n), and its child or NONE."""
    node = nodes[index]
    scale = c * np.sqrt(node.visits)
    best_action, best_child, best_score = node.untried, NONE, -np.inf
    if node.untried != NONE:
        best_score = unvisited_value + scale * priors[index, node.untried]
    child = node.first_child
    while child != NONE:
        score = action_value(nodes, child) + scale * nodes[child].prior / (1 + nodes[child].visits)
        if score > best_score:
            best_action, best_child, best_score = nodes[child].action, child, score
        child = nodes[child].next_sibling
    return best_action, best_child


@in_place_kernel
def root_policy(nodes: Nodes, policy: Floats) -> int:
    """Write the root's visit shares into `policy`. Returns the most visited child; ties go by value."""
    visits = 0
    best = child = nodes[0].first_child
    while child != NONE:
        policy[nodes[child].action] = nodes[child].visits
        visits += nodes[child].visits
        lead = nodes[child].visits - nodes[best].visits
        if lead > 0 or (lead == 0 and action_value(nodes, child) > action_value(nodes, best)):
            best = child
        child = nodes[child].next_sibling
    for action in range(len(policy)):
        policy[action] /= visits
    return best
