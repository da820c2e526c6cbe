"""Simulations: walks from the root to a new position, whose value is then carried back.

Many walks can wait for one batch of the network, kept apart by virtual losses (Chaslot et al. 2008).
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.rules import Stones, mark_legal
from hpcrl.gomoku.networks.linenet.forward import Grid, Layers, Workspace, evaluate_one
from hpcrl.gomoku.networks.planes import Planes, PlaneSet, Points, encode_position
from hpcrl.gomoku.search import proofs
from hpcrl.gomoku.search.descent import undo_symmetry
from hpcrl.gomoku.search.graph import nodes as store
from hpcrl.gomoku.search.graph.nodes import DRAWN, LOST, NONE, OPEN, WAITING, WON, Graph
from hpcrl.gomoku.search.graph.values import NO_EDGE, select, settle, update
from hpcrl.gomoku.search.solver import NO_THREAT, mark_defences
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, int64, kernel, never_inline

# A walk ends at a known value, at a new leaf, or at one that already waits for the network.
KNOWN, NEW_LEAF, COLLISION = range(3)
MOST_VISITS = 2**30
# The network's values are spread out near 0, and drawn together near a win or a loss.
STRETCH = 0.6
HALF_STRENGTH = 32  # A move that the network ignores has half of the largest weight at this strength.

Walk: TypeAlias = Any
WALK = np.dtype(
    [
        ("depth", "i8"),
        ("ending", "i8"),
        ("symmetry", "i8"),  # That the network is shown.
        ("nodes", "i4", lines.MOST_POINTS + 1),
        ("places", "i2", lines.MOST_POINTS),  # Of the edges taken, among their nodes'.
        ("points", "i2", lines.MOST_POINTS),
        ("allowed", "f4", lines.MOST_POINTS),  # The moves of a new leaf.
    ],
    align=True,
)


def unstretched(mean: float) -> float:
    """Return a node's mean on the scale of the network's values."""
    return mean / (1 + STRETCH - STRETCH * abs(mean))


@in_place_kernel
def _go_to(graph: Graph, walk: Walk, depth: int) -> None:
    """Put the walk's first moves on the board. Those that it shares with the last walk are there already."""
    never_inline()
    state, layout, position, shared = graph.states[0], graph.layouts[0], graph.positions[0], 0
    while shared < min(depth, state.made) and state.moves[shared] == walk.points[shared]:
        shared += 1
    for step in range(shared, state.made):
        lines.undo_move(layout, position, int64(state.moves[step]))
    for step in range(shared, depth):
        state.moves[step] = walk.points[step]
        lines.make_move(layout, position, int64(walk.points[step]), state.ply + step + 1)
    state.made = depth


@in_place_kernel
def _add_other_edges(graph: Graph, node: Any, walk: Walk, depth: int) -> None:
    """Add the moves that the network ignored, the stronger shapes first. A proof of a loss needs them all."""
    never_inline()
    _go_to(graph, walk, depth)
    state, layout, position = graph.states[0], graph.layouts[0], graph.positions[0]
    colour, weights = (state.ply + depth + 1) & 1, walk.allowed[: layout.area]
    if not state.uses_solver or mark_defences(layout, position, colour, weights) == NO_THREAT:
        mark_legal(lines.rules_in(layout), lines.stones_in(layout, position), colour, weights)
    for point in range(layout.area):
        strength = (position.tally[0, point] & lines.STRENGTH) + (position.tally[1, point] & lines.STRENGTH)
        weights[point] *= (1 + strength) / (HALF_STRENGTH + strength)
    store.add_other_edges(state, graph.edges, node, weights)


@inlined_kernel
def _classify(graph: Graph, node: Any, walk: Walk, depth: int) -> None:
    """Settle a new node, or give it its forced move, or leave it waiting with the walk's `allowed` marked."""
    state, layout, position = graph.states[0], graph.layouts[0], graph.positions[0]
    if state.ply + depth == state.last_ply:
        settle(node, DRAWN)
        return
    _go_to(graph, walk, depth)
    last, allowed = int64(walk.points[depth - 1]), walk.allowed[: layout.area]
    status, move = proofs.classify_leaf(layout, position, last, state.uses_solver, allowed)
    if status == proofs.FORCED:
        node.status = OPEN
        store.add_edge(state, graph.edges, node, move, 1.0)
    elif status != proofs.OPEN:
        settle(node, WON if status == proofs.WON else LOST)


@in_place_kernel
def _descend(graph: Graph, walk: Walk) -> None:
    """Walk down from the root. At a new leaf, its position is left on the board."""
    never_inline()
    state, nodes, edges = graph.states[0], graph.nodes, graph.edges
    index, depth, is_new = state.root, int64(0), False
    while nodes[index].status == OPEN:
        node = nodes[index]
        if not node.has_all_edges and (node.tried == node.edges or depth == 0):
            _add_other_edges(graph, node, walk, depth)
        place = select(state, nodes, edges, node)
        if place == NO_EDGE:
            break
        edge = edges[node.first_edge + place]
        walk.nodes[depth], walk.places[depth], walk.points[depth] = index, place, edge.point
        depth += 1
        if place == node.tried:
            node.tried += 1
            store.line_up(edges, node)
            key = store.key_after(graph.layouts[0], node.key, edge.point, state.ply + depth)
            edge.child = store.find(graph, key)
            is_new = edge.child == NONE
            if is_new:
                edge.child = store.add_node(graph, key)
                _classify(graph, nodes[edge.child], walk, depth)
        index = int64(edge.child)
    walk.nodes[depth], walk.depth = index, depth
    walk.ending = KNOWN if nodes[index].status != WAITING else NEW_LEAF if is_new else COLLISION


@in_place_kernel
def _back_up(graph: Graph, walk: Walk) -> None:
    never_inline()
    nodes, edges = graph.nodes, graph.edges
    for depth in range(walk.depth, -1, -1):
        node = nodes[walk.nodes[depth]]
        node.visits += 1
        if depth < walk.depth:
            edges[node.first_edge + walk.places[depth]].visits += 1
        if node.status == OPEN:
            update(nodes, edges, node)
    graph.states[0].simulations += walk.depth > 0  # The root's own evaluation is no simulation.


@inlined_kernel
def _expand(graph: Graph, walk: Walk, logits: Floats, value: float) -> bool:
    """Give a new leaf the network's outputs, and back up. Returns False if they are not finite."""
    node = graph.nodes[walk.nodes[walk.depth]]
    store.add_likely_edges(graph.states[0], graph.edges, node, logits, walk.allowed[: len(logits)])
    node.status, node.has_value, node.value = OPEN, True, value * (1 + STRETCH) / (1 + STRETCH * abs(value))
    _back_up(graph, walk)
    return node.edges > 0 and np.isfinite(value + graph.edges[node.first_edge].prior)


@in_place_kernel
def may_walk(graph: Graph, simulations: int) -> bool:
    """Tell whether the root is undecided, with simulations left and room for the longest walk."""
    state, area = graph.states[0], graph.layouts[0].area
    root = graph.nodes[state.root]
    has_nodes = state.nodes + area < len(graph.nodes) and root.visits < MOST_VISITS
    has_edges = state.edges + area * (area + root.in_flight) < len(graph.edges)
    has_simulations = state.simulations + root.in_flight < simulations
    return root.status == OPEN and has_nodes and has_edges and has_simulations


@in_place_kernel
def set_position(graph: Graph, stones: Stones, ply: int, fours: int, walk: Walk) -> tuple[int, int]:
    """Put the root's position on the board, and mark its moves in the walk. Returns as `classify_root`."""
    state, layout, position = graph.states[0], graph.layouts[0], graph.positions[0]
    state.ply, state.last_ply, state.made, state.simulations, state.uses_solver = ply, ply, 0, 0, fours > 0
    for point in range(len(stones)):
        state.last_ply += stones[point] == 0
    lines.set_position(layout, position, stones)
    return proofs.classify_root(layout, position, (ply + 1) & 1, fours, walk.allowed[: layout.area])


@in_place_kernel
def _show(graph: Graph, walk: Walk, kinds: PlaneSet, symmetries: Points, seed: int, planes: Planes) -> None:
    """Encode the leaf that is on the board, under a symmetry that the seed and its key choose."""
    never_inline()
    ply, key = graph.states[0].ply + walk.depth, graph.nodes[walk.nodes[walk.depth]].key
    walk.symmetry = ((key ^ seed) >> 32) % len(symmetries)
    encode_position(kinds, graph.layouts[0], graph.positions[0], ply, symmetries[walk.symmetry], planes)


@inlined_kernel
def _add_in_flight(graph: Graph, walk: Walk, count: int) -> None:
    for depth in range(walk.depth + 1):
        graph.nodes[walk.nodes[depth]].in_flight += count


@in_place_kernel
def add_root(
    graph: Graph, key: int, walk: Walk, kinds: PlaneSet, symmetries: Points, seed: int, planes: Planes
) -> None:
    """Make a new root of the last `set_position`, with its walk and its planes as `gather` would."""
    graph.states[0].root = walk.nodes[0] = store.add_node(graph, key)
    walk.depth, walk.ending = 0, NEW_LEAF
    _show(graph, walk, kinds, symmetries, seed, planes)
    _add_in_flight(graph, walk, 1)


@in_place_kernel
def gather(
    graph: Graph,
    simulations: int,
    walks: NDArray[Any],
    kinds: PlaneSet,
    symmetries: Points,
    seed: int,
    planes: Planes,
) -> tuple[int, int]:
    """Walk up to len(walks) times, until `planes` is full. Returns the rows filled, and the walks that wait.

    A walk that meets a waiting leaf has no row, and only steers the next ones away.
    """
    rows = waiting = 0
    for _ in range(len(walks)):
        if rows == len(planes) or not may_walk(graph, simulations):
            break
        walk = walks[waiting]
        _descend(graph, walk)
        if walk.ending == KNOWN:
            _back_up(graph, walk)
            continue
        if walk.ending == NEW_LEAF:
            _show(graph, walk, kinds, symmetries, seed, planes[rows])
            rows += 1
        _add_in_flight(graph, walk, 1)
        waiting += 1
    return rows, waiting


@kernel
def scatter(graph: Graph, walks: NDArray[Any], symmetries: Points, logits: Floats, values: Floats) -> bool:
    """Give one `gather`'s walks the network's outputs. Returns False if one is not finite."""
    upright, row = np.empty(graph.layouts[0].area, np.float32), 0
    for walk in walks:
        _add_in_flight(graph, walk, -1)
        if walk.ending == NEW_LEAF:
            if not undo_symmetry(logits[row], values[row], symmetries[walk.symmetry], upright):
                return False
            if not _expand(graph, walk, upright, values[row]):
                return False
            row += 1
    return True


@in_place_kernel
def simulate(
    graph: Graph,
    simulations: int,
    walk: Walk,
    kinds: PlaneSet,
    upright: Points,
    planes: Planes,
    logits: Floats,
    layers: Layers,
    grid: Grid,
    space: Workspace,
) -> bool:
    """Simulate up to this count with a line network, one leaf at a time. Returns as `scatter`."""
    while may_walk(graph, simulations):
        _descend(graph, walk)
        if walk.ending == KNOWN:
            _back_up(graph, walk)
            continue
        ply = graph.states[0].ply + walk.depth
        encode_position(kinds, graph.layouts[0], graph.positions[0], ply, upright, planes)
        _, value = evaluate_one(layers, grid, space, planes, logits)
        if not _expand(graph, walk, logits, value):
            return False
    return True
