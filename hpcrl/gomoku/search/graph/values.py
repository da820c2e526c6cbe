"""PUCT on a graph: which edge to follow, and what a node is worth given its children.

A node's mean is worked out anew from its children's, weighted by the visits of its own edges to them. So what
is learned through one parent reaches the others (Czech et al. 2020, arXiv:2012.11045; KataGo's graph search).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.search.graph.nodes import DRAWN, LOST, NONE, OPEN, WON
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64

NO_EDGE = -1
UNTRIED_PENALTY = np.float32(0.05)  # An untried move is taken to be this much worse than its node's mean.
REFUTED_VISITS = 16  # A move that is proven to lose counts in that mean as so many visits at most.
VIRTUAL_LOSS = np.float32(0.5)


@inlined_kernel
def settle(node: Any, status: int) -> None:
    """Give a node its proven result."""
    node.status = status
    node.mean = 1.0 if status == WON else -1.0 if status == LOST else 0.0


@inlined_kernel
def select(state: Any, nodes: NDArray[Any], edges: NDArray[Any], node: Any) -> int:
    """Return the place among the node's edges of the one to follow, or NO_EDGE if its children decide it."""
    scale = state.c_puct * np.sqrt(np.float32(node.visits + node.in_flight))
    best, best_score = int64(NO_EDGE), np.float32(-np.inf)
    for place in range(node.tried):
        edge = edges[np.uint64(node.first_edge + place)]
        child = nodes[np.uint64(edge.child)]
        if child.status == LOST:
            return NO_EDGE
        if child.status != WON:
            value, visits = -child.mean, np.float32(edge.visits + child.in_flight)
            if child.in_flight:
                value -= (value + VIRTUAL_LOSS) * np.float32(child.in_flight) / visits
            score = value + scale * edge.prior / (np.float32(1) + visits)
            if score > best_score:
                best, best_score = place, score
    if node.tried < node.edges:
        assumed = node.mean if state.untried_as_parent else np.float32(0)
        value = max(np.float32(-1), assumed - UNTRIED_PENALTY)
        if value + scale * edges[node.first_edge + node.tried].prior > best_score:
            return int64(node.tried)
    return best


@inlined_kernel
def update(nodes: NDArray[Any], edges: NDArray[Any], node: Any) -> None:
    """Work out an open node's mean from its children, or its proof (Winands et al. 2008)."""
    visits, summed, refuted, drawn = int64(node.has_value), node.value, 0, 0
    for place in range(node.tried):
        edge = edges[np.uint64(node.first_edge + place)]
        child = nodes[np.uint64(edge.child)]
        if child.status == LOST:
            settle(node, WON)
            return
        counted = min(edge.visits, REFUTED_VISITS) if child.status == WON else edge.visits
        visits, summed = visits + counted, summed - np.float32(counted) * child.mean
        refuted, drawn = refuted + (child.status == WON), drawn + (child.status == DRAWN)
    if node.has_all_edges and refuted + drawn == node.edges:
        settle(node, DRAWN if drawn else LOST)
    elif visits:
        node.mean = summed / np.float32(visits)


@in_place_kernel
def best_edge(nodes: NDArray[Any], edges: NDArray[Any], node: Any) -> tuple[int, int]:
    """Return the edge to play, and its lead in visits over the next that is not refuted.

    If all moves lose, it is the one that took longest to refute.
    """
    best, most, second = int64(node.first_edge), -1, 0
    for at in range(node.first_edge, node.first_edge + min(node.tried + 1, node.edges)):
        status = OPEN if edges[at].child == NONE else nodes[edges[at].child].status
        if status == LOST:
            return at, 0
        visits = -1 if status == WON and node.status != LOST else int64(edges[at].visits)
        if visits > most:
            best, most, second = at, visits, max(0, most)
        else:
            second = max(second, visits)
    return best, most - second
