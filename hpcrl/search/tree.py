"""One search tree as two arrays: `nodes` [N] of NODE, with the root first, and `priors` [N, A].

A prior of zero marks an illegal action. Children are linked lists, and all unvisited actions of a node
share one value, so a step down the tree costs the visited children and not the A actions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel

Nodes = NDArray[Any]

ROOT, NONE = int64(0), -1
SMALLEST_PRIOR = 1e-20

NODE = np.dtype(
    [
        ("value_sum", "f8"),  # Values are those of the player to move at this node.
        ("value", "f4"),  # Its own estimate, before any search below it.
        ("reward", "f4"),  # Of the action that leads here, for the parent's player.
        ("discount", "f4"),  # -1 where the player changes in a zero-sum game.
        ("prior", "f4"),
        ("visits", "i4"),
        ("parent", "i4"),
        ("action", "i4"),
        ("first_child", "i4"),
        ("next_sibling", "i4"),
        ("untried", "i4"),  # The likeliest action that has no child yet, or NONE.
        ("terminal", "?"),
    ],
    align=True,
)


@in_place_kernel
def clear_node(nodes: Nodes, index: int) -> None:
    node = nodes[index]
    node.value_sum = node.value = node.reward = node.discount = node.prior = 0.0
    node.visits = 0
    node.parent = node.action = node.first_child = node.next_sibling = node.untried = NONE
    node.terminal = False


@in_place_kernel
def add_child(
    nodes: Nodes, priors: Floats, index: int, parent: int, action: int, reward: float, discount: float
) -> None:
    """Make `index` the child of `parent` by `action`. Then give it priors, or mark it terminal."""
    clear_node(nodes, index)
    node = nodes[index]
    node.parent, node.action, node.reward, node.discount = parent, action, reward, discount
    node.prior = priors[parent, action]
    node.next_sibling = nodes[parent].first_child
    nodes[parent].first_child = index
    find_untried(nodes, priors, parent)


@in_place_kernel
def find_untried(nodes: Nodes, priors: Floats, index: int) -> None:
    """Bring a node and its children up to date with its row of priors."""
    child = nodes[index].first_child
    while child != NONE:  # Hide the tried actions for one pass.
        nodes[child].prior = priors[index, nodes[child].action]
        priors[index, nodes[child].action] = 0.0
        child = nodes[child].next_sibling
    best, largest = NONE, np.float32(0.0)
    for action in range(priors.shape[1]):
        if priors[index, action] > largest:
            best, largest = action, priors[index, action]
    nodes[index].untried = best
    child = nodes[index].first_child
    while child != NONE:
        priors[index, nodes[child].action] = nodes[child].prior
        child = nodes[child].next_sibling


@in_place_kernel
def set_priors(nodes: Nodes, priors: Floats, index: int, logits: Floats) -> None:
    """Turn the node's row, which holds 1 for each legal action, into the softmax of `logits` over them."""
    top, total = np.float32(-np.inf), np.float32(0.0)
    for action in range(len(logits)):
        if priors[index, action] > 0:
            top = max(top, logits[action])
    for action in range(len(logits)):
        if priors[index, action] > 0:
            priors[index, action] = max(np.exp(logits[action] - top), np.float32(SMALLEST_PRIOR))
            total += priors[index, action]
    for action in range(len(logits)):
        priors[index, action] /= total
    find_untried(nodes, priors, index)


@kernel
def add_dirichlet_noise(
    nodes: Nodes, priors: Floats, index: int, alpha: float, weight: float, rng: np.random.Generator
) -> None:
    draws = np.zeros(priors.shape[1])
    total = 0.0
    for action in range(len(draws)):
        if priors[index, action] > 0:
            draws[action] = rng.standard_gamma(alpha) + SMALLEST_PRIOR
            total += draws[action]
    for action in range(len(draws)):
        priors[index, action] = (1 - weight) * priors[index, action] + weight * draws[action] / total
    find_untried(nodes, priors, index)


@inlined_kernel
def action_value(nodes: Nodes, child: int) -> float:
    """Return Q of the action that leads to a visited child."""
    node = nodes[child]
    return node.reward + node.discount * node.value_sum / node.visits


@in_place_kernel
def back_up(nodes: Nodes, leaf: int, value: float) -> None:
    nodes[leaf].value = value
    index = np.int32(leaf)
    while index != NONE:
        node = nodes[index]
        node.visits += 1
        node.value_sum += value
        value = node.reward + node.discount * value
        index = node.parent


@kernel
def keep_subtree(nodes: Nodes, priors: Floats, size: int, action: int) -> int:
    """Make the root's child by `action` the root. Returns the new size: 0 if there is nothing to keep."""
    top = nodes[0].first_child if size else NONE
    while top != NONE and nodes[top].action != action:
        top = nodes[top].next_sibling
    if top == NONE or nodes[top].terminal:
        return 0
    moved_to = np.full(size + 1, NONE, np.int32)  # The last entry maps NONE to itself.
    kept = 0
    for index in range(top, size):  # Parents come before their children.
        if index == top or moved_to[nodes[index].parent] != NONE:
            moved_to[index] = kept
            kept += 1
    for index in range(top, size):
        target = moved_to[index]
        if target != NONE:
            nodes[target] = nodes[index]
            for other in range(priors.shape[1]):
                priors[target, other] = priors[index, other]
            node = nodes[target]
            node.parent, node.first_child = moved_to[node.parent], moved_to[node.first_child]
            node.next_sibling = moved_to[node.next_sibling]
    return kept
