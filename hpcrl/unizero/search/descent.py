"""The kernels of the search in latent space: a tree for each root, all walked to one new leaf at a time.

Simulation s makes node s + 1 in every tree, so the model can keep what it knows of a node in plain arrays.
A walk that ends on a terminal node leaves that place unused.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Doubles, Floats, Integers
from hpcrl.runtime.kernels import kernel
from hpcrl.search import gumbel, puct, tree
from hpcrl.search.tree import NONE, ROOT, Nodes

C_FIRST, C_BASE = 1.25, 19652.0  # MuZero's (Schrittwieser et al. 2020).
SMALLEST_RANGE = 0.01
TERMINAL_BELOW = 0.05


class SearchParams(NamedTuple):
    simulations: int
    discount: float
    gumbel: bool
    value_scale: float


class TreeBatch(NamedTuple):
    nodes: Nodes  # [B, N]
    priors: Floats  # [B, N, A]
    bounds: Doubles  # [B, 2]: the least and the greatest Q that a tree's backups have seen.
    noise: Floats  # [B, A]: the root's Gumbel sample.
    candidates: Integers  # [B, most considered]
    considered: Integers  # [B]: how many of them each root has.
    parents: Integers  # [B]: where the last walk left the tree, or 0 if it met a terminal node.
    actions: Integers  # [B]: and by which action.
    waiting: NDArray[np.bool_]  # [B]: whether the walk needs the model's answer.


@kernel
def puct_scores(
    nodes: Nodes, priors: Floats, index: int, bounds: Doubles, parents_mean: float, scores: Doubles
) -> float:
    """Write MuZero's score of each action into `scores`, and return the node's mean Q."""
    visits = children = 0
    total = 0.0
    child = nodes[index].first_child
    while child != NONE:
        visits += nodes[child].visits
        children += 1
        total += tree.action_value(nodes, child)
        child = nodes[child].next_sibling
    mean = (parents_mean + total) / (children + 1) if index else total / max(children, 1)
    bonus = np.sqrt(visits) * (C_FIRST + np.log((visits + C_BASE + 1) / C_BASE))
    for action in range(len(scores)):
        scores[action] = _normalised(mean, bounds) + bonus * priors[index, action]
        if priors[index, action] == 0:  # Forbidden.
            scores[action] = -np.inf
    child = nodes[index].first_child
    while child != NONE:
        node = nodes[child]
        value = _normalised(tree.action_value(nodes, child), bounds)
        scores[node.action] = value + bonus * node.prior / (1 + node.visits)
        child = node.next_sibling
    return mean


@kernel
def _normalised(value: float, bounds: Doubles) -> float:
    if bounds[1] > bounds[0]:
        value = (value - bounds[0]) / max(bounds[1] - bounds[0], SMALLEST_RANGE)
    return min(max(value, 0.0), 1.0)


@kernel
def _gumbel_scale(params: SearchParams, bounds: Doubles) -> float:
    return params.value_scale / max(bounds[1] - bounds[0], SMALLEST_RANGE)


@kernel
def _argmax(scores: Doubles, priors: Floats, uniform: float) -> int:
    """Return the best action. Ties go to the larger prior, and then by `uniform`, which is in [0, 1)."""
    best, ties = 0, 1
    for action in range(1, len(scores)):
        if scores[action] == scores[best] and priors[action] == priors[best]:
            ties += 1
        elif scores[action] > scores[best] or (
            scores[action] == scores[best] and priors[action] > priors[best]
        ):
            best, ties = action, 1
    wanted = int(uniform * ties)
    for action in range(best, len(scores)):
        if scores[action] == scores[best] and priors[action] == priors[best]:
            if wanted == 0:
                return action
            wanted -= 1
    return best


@kernel
def _child(nodes: Nodes, index: int, action: int) -> int:
    child = nodes[index].first_child
    while child != NONE and nodes[child].action != action:
        child = nodes[child].next_sibling
    return child


@kernel
def _set_priors(nodes: Nodes, priors: Floats, index: int, logits: Floats) -> None:
    for action in range(len(logits)):
        priors[index, action] = 1.0
    tree.set_priors(nodes, priors, index, logits)


@kernel
def _back_up(nodes: Nodes, bounds: Doubles, leaf: int, value: float) -> None:
    tree.back_up(nodes, leaf, value)
    while leaf > 0:
        value = tree.action_value(nodes, leaf)
        bounds[0], bounds[1] = min(bounds[0], value), max(bounds[1], value)
        leaf = nodes[leaf].parent


@kernel
def init_root(
    trees: TreeBatch,
    logits: Floats,
    allowed: NDArray[np.bool_],
    values: Floats,
    alpha: float,
    weight: float,
    rng: np.random.Generator,
) -> None:
    """Start each tree. A `weight` above zero mixes Dirichlet noise into the root's priors."""
    for number in range(len(values)):
        nodes, priors = trees.nodes[number], trees.priors[number]
        tree.clear_node(nodes, ROOT)
        for action in range(logits.shape[1]):
            priors[ROOT, action] = allowed[number, action]
        tree.set_priors(nodes, priors, ROOT, logits[number])
        if weight > 0:
            tree.add_dirichlet_noise(nodes, priors, ROOT, alpha, weight, rng)
        tree.back_up(nodes, ROOT, np.float64(values[number]))
        trees.bounds[number, 0], trees.bounds[number, 1] = np.inf, -np.inf
        trees.considered[number] = gumbel.rank_root_actions(
            priors, trees.noise[number], trees.candidates[number]
        )


@kernel
def simulate(params: SearchParams, trees: TreeBatch, done: int, uniforms: Doubles) -> None:
    """Walk each tree down to an action that has no child, after `done` simulations."""
    scores = np.empty(trees.priors.shape[2])
    for number in range(len(uniforms)):
        nodes, priors, bounds = trees.nodes[number], trees.priors[number], trees.bounds[number]
        index, mean, scale = ROOT, 0.0, _gumbel_scale(params, bounds)
        considered = trees.considered[number]
        while True:
            if not params.gumbel:
                mean = puct_scores(nodes, priors, index, bounds, mean, scores)
                action = _argmax(scores, priors[index], uniforms[number])
            elif index:
                action, _ = gumbel.select_interior(nodes, priors, index, scale)
            else:
                noise, candidates = trees.noise[number], trees.candidates[number]
                action, _ = gumbel.select_root(
                    nodes, noise, candidates, considered, params.simulations, done, scale
                )
            child = _child(nodes, index, action)
            if child == NONE or nodes[child].terminal:
                break
            index = child
        trees.waiting[number] = child == NONE
        trees.parents[number], trees.actions[number] = index if child == NONE else 0, action
        if child != NONE:
            _back_up(nodes, bounds, child, 0.0)


@kernel
def expand(
    params: SearchParams,
    trees: TreeBatch,
    leaf: int,
    rewards: Floats,
    continuations: Floats,
    logits: Floats,
    values: Floats,
) -> bool:
    """Add the leaves of the last `simulate` from the model's outputs. Returns False if one is not finite."""
    for number in range(len(values)):
        if not trees.waiting[number]:
            continue
        if not np.isfinite(rewards[number] + continuations[number] + values[number] + logits[number].sum()):
            return False
        nodes, priors = trees.nodes[number], trees.priors[number]
        ends = continuations[number] < TERMINAL_BELOW
        discount = 0.0 if ends else params.discount * continuations[number]
        parent, action = trees.parents[number], trees.actions[number]
        tree.add_child(nodes, priors, leaf, parent, action, np.float64(rewards[number]), discount)
        nodes[leaf].terminal = ends
        if not ends:
            _set_priors(nodes, priors, leaf, logits[number])
        _back_up(nodes, trees.bounds[number], leaf, 0.0 if ends else np.float64(values[number]))
    return True


@kernel
def read_results(
    params: SearchParams, trees: TreeBatch, policies: Floats, best: Integers, values: Floats
) -> None:
    """Write each root's policy into the zeroed `policies`, with its best action and its searched value."""
    for number in range(len(values)):
        nodes, priors, policy = trees.nodes[number], trees.priors[number], policies[number]
        if params.gumbel:
            scale = _gumbel_scale(params, trees.bounds[number])
            child = gumbel.root_policy(nodes, priors, trees.noise[number], scale, policy)
        else:
            child = puct.root_policy(nodes, policy)
        best[number], values[number] = nodes[child].action, nodes[0].value_sum / nodes[0].visits
