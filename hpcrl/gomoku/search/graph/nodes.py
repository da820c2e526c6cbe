"""The positions that a search has reached, each stored once however many orders of moves lead to it.

A node's values are its mover's. Its edges lie side by side: the tried ones, and then the likeliest other.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.lines import MOST_POINTS, Layout
from hpcrl.gomoku.board.rules import Stones
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel, never_inline

NONE = 0  # No node has this index, so a table of zeros is empty.
WAITING, OPEN, WON, LOST, DRAWN = range(5)  # A waiting node's position is with the network.
# Short searches teach a sharp policy. A long one does better to soften it.
TEMPERATURE = np.float32(1.8)
# A move gets no edge at first if its softened logit is this far below the best. Few would ever be tried.
LOGIT_RANGE = np.float32(6.0)
_WHITE_TO_MOVE = 0x2545F4914F6CDD1D  # Its part of a key.

NODE = np.dtype(
    [
        ("key", "i8"),
        ("next", "i4"),  # In the table's bucket.
        ("first_edge", "i4"),
        ("visits", "i4"),
        ("in_flight", "i4"),  # Walks through it whose leaves wait for the network.
        ("value", "f4"),  # The network's.
        ("mean", "f4"),  # Of that value and the children's means.
        ("edges", "i2"),
        ("tried", "i2"),
        ("status", "u1"),
        ("has_value", "?"),  # A forced move needs none.
        ("has_all_edges", "?"),
    ],
    align=True,
)
EDGE = np.dtype([("prior", "f4"), ("child", "i4"), ("visits", "i4"), ("point", "i4")])
STATE = np.dtype(
    [
        *((name, "i8") for name in ("nodes", "edges")),  # How many are in use.
        *((name, "i8") for name in ("root", "ply", "last_ply", "simulations", "made")),
        ("moves", "i2", MOST_POINTS),  # The first `made` of them lead from the root to the position.
        ("c_puct", "f4"),
        ("untried_as_parent", "?"),  # Or else as a draw.
        ("uses_solver", "?"),
    ],
    align=True,
)


class Graph(NamedTuple):
    states: NDArray[Any]  # [1] of STATE
    nodes: NDArray[Any]
    edges: NDArray[Any]
    table: NDArray[np.int32]  # Each bucket's first node. Its length is a power of two.
    positions: NDArray[Any]  # [1] of POSITION
    layouts: NDArray[Any]  # [1] of LAYOUT


@in_place_kernel
def key_of(layout: Layout, stones: Stones, ply: int) -> int:
    """Return a position's Zobrist key."""
    key = _WHITE_TO_MOVE * (ply & 1)
    for point in range(len(stones)):
        if stones[point] > 0:
            key ^= layout.keys[stones[point] & 1, point]
    return key


@inlined_kernel
def key_after(layout: Layout, key: int, point: int, number: int) -> int:
    return key ^ layout.keys[number & 1, point] ^ _WHITE_TO_MOVE


@inlined_kernel
def find(graph: Graph, key: int) -> int:
    """Return the newest node with this key, or NONE."""
    index = int64(graph.table[key & (len(graph.table) - 1)])
    while index != NONE and graph.nodes[index].key != key:
        index = int64(graph.nodes[index].next)
    return index


@inlined_kernel
def _enter(graph: Graph, index: int) -> None:
    bucket = graph.nodes[index].key & (len(graph.table) - 1)
    graph.nodes[index].next, graph.table[bucket] = graph.table[bucket], index


@inlined_kernel
def add_node(graph: Graph, key: int) -> int:
    """Return a new node, which is waiting and has no edges."""
    state = graph.states[0]
    index, node = state.nodes, graph.nodes[state.nodes]
    state.nodes += 1
    node.key, node.status, node.has_value, node.has_all_edges = key, WAITING, False, True
    node.first_edge = node.visits = node.in_flight = node.edges = node.tried = 0
    node.value = node.mean = 0.0
    _enter(graph, index)
    return index


@inlined_kernel
def add_edge(state: Any, edges: NDArray[Any], node: Any, point: int, prior: float) -> None:
    """Give the node one more edge. Its others must be the newest."""
    if node.edges == 0:
        node.first_edge = state.edges
    edge = edges[state.edges]
    edge.prior, edge.child, edge.visits, edge.point = prior, NONE, 0, point
    state.edges += 1
    node.edges += 1


@in_place_kernel
def line_up(edges: NDArray[Any], node: Any) -> None:
    """Put the likeliest untried edge right after the tried ones."""
    first = best = int64(node.first_edge + node.tried)
    for other in range(first + 1, node.first_edge + node.edges):
        best = other if edges[other].prior > edges[best].prior else best
    if best != first:
        edges[first].prior, edges[best].prior = edges[best].prior, edges[first].prior
        edges[first].point, edges[best].point = edges[best].point, edges[first].point


@in_place_kernel
def add_likely_edges(state: Any, edges: NDArray[Any], node: Any, logits: Floats, allowed: Floats) -> None:
    """Give a new node edges for the allowed moves within LOGIT_RANGE."""
    never_inline()
    top, moves = np.float32(-np.inf), 0
    for point in range(len(logits)):
        logit = logits[point] if allowed[point] else np.float32(-np.inf)
        top = logit if logit > top else top
        moves += allowed[point] != 0
    least, total = top - LOGIT_RANGE * TEMPERATURE, np.float32(0)
    for point in range(len(logits)):
        if logits[point] >= least and allowed[point]:
            prior = np.exp((logits[point] - top) / TEMPERATURE)
            add_edge(state, edges, node, point, prior)
            total += prior
    for edge in range(node.first_edge, node.first_edge + node.edges):
        edges[edge].prior /= total
    node.has_all_edges = node.edges == moves
    line_up(edges, node)


@in_place_kernel
def add_other_edges(state: Any, edges: NDArray[Any], node: Any, weights: Floats) -> None:
    """Give a node edges for all other moves whose `weights` are above 0, and less than 1.

    Its old edges are copied to lie before them, and `weights` is overwritten.
    """
    never_inline()
    least = np.exp(-LOGIT_RANGE) * edges[node.first_edge].prior
    for old in range(node.first_edge, node.first_edge + node.edges):
        edges[state.edges] = edges[old]
        weights[edges[old].point] = 0
        state.edges += 1
    node.first_edge, node.has_all_edges = state.edges - node.edges, True
    for point in range(len(weights)):
        if weights[point]:
            add_edge(state, edges, node, point, least * weights[point])
    line_up(edges, node)


@kernel
def _reachable(graph: Graph, root: int) -> NDArray[np.bool_]:
    nodes, edges, size = graph.nodes, graph.edges, graph.states[0].nodes
    is_reached, stack, height = np.zeros(size, np.bool_), np.empty(size, np.int32), 1
    is_reached[root], stack[0] = True, root
    while height:
        height -= 1
        node = nodes[stack[height]]
        for edge in range(node.first_edge, node.first_edge + node.tried):
            child = edges[edge].child
            if not is_reached[child]:
                is_reached[child], stack[height] = True, child
                height += 1
    return is_reached


@in_place_kernel
def _move_nodes(graph: Graph, kept: NDArray[np.int64], moved_to: NDArray[np.int32]) -> None:
    for place in range(len(kept)):
        moved_to[kept[place]], graph.nodes[place + 1] = place + 1, graph.nodes[kept[place]]
        _enter(graph, place + 1)
    graph.states[0].nodes = len(kept) + 1


@in_place_kernel
def _move_edges(graph: Graph, owners: NDArray[np.int64], moved_to: NDArray[np.int32]) -> None:
    edges, used = graph.edges, 0
    for owner in owners:
        node = graph.nodes[owner]
        first, node.first_edge = node.first_edge, used
        for old in range(first, first + node.edges):
            edges[used] = edges[old]
            edges[used].child = moved_to[edges[used].child]
            used += 1
    graph.states[0].edges = used


def keep_reachable(graph: Graph, root: int) -> None:
    """Drop all that cannot be reached from a node. What is kept moves down, so it must move in order."""
    kept = np.flatnonzero(_reachable(graph, root))
    moved_to = np.zeros(graph.states["nodes"][0], np.int32)
    graph.table[:] = NONE
    _move_nodes(graph, kept, moved_to)
    _move_edges(graph, 1 + np.argsort(graph.nodes["first_edge"][1 : 1 + len(kept)]), moved_to)
