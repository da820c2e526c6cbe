"""A graph within a limit of memory, and what is kept of it from one move to the next."""

import numpy as np

from hpcrl.gomoku.board import lines, shapes
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules, Stones
from hpcrl.gomoku.search.graph import nodes
from hpcrl.gomoku.search.graph.nodes import EDGE, NODE, NONE, STATE, Graph
from hpcrl.gomoku.search.search import untouched_zeros

EDGES_PER_NODE = 20  # A trained network's nodes have about 16.
# With its edges, its bucket, and what `keep_reachable` needs.
BYTES_PER_NODE = NODE.itemsize + EDGES_PER_NODE * EDGE.itemsize + 4 + 28
MOST_NODES = 2**31 // (2 * EDGES_PER_NODE)  # Edges are numbered in 32 bits.
KEPT_NODES_PER_SECOND = 1e6  # A cautious speed, so that keeping them is a small part of a move's time.


class KeptGraph:
    def __init__(self, rules: Rules, size_in_bytes: int) -> None:
        self.rules, self.size_in_bytes = rules, size_in_bytes
        room = self._room = min(MOST_NODES, max(size_in_bytes // BYTES_PER_NODE, rules.area))
        self.graph = Graph(
            np.zeros(1, STATE),
            untouched_zeros((room + rules.area,), NODE),  # With room for one walk more, however long.
            untouched_zeros((room * EDGES_PER_NODE + rules.area**2,), EDGE),
            untouched_zeros((2 ** (room.bit_length() - 1),), np.int32),
            np.zeros(1, lines.POSITION),
            shapes.layout_of(rules),
        )
        self._stones = np.zeros(rules.area, np.int16)  # Those of the last search.

    def move_to(self, game: Game, seconds: float) -> int:
        """Make the game's position the root, if an earlier move's search has reached it. Returns its key.

        Otherwise the graph is empty, and its root is NONE.
        """
        graph, state = self.graph, self.graph.states[0]
        key = nodes.key_of(graph.layouts[0], game.stones, game.ply)
        root = nodes.find(graph, key) if _follows(self._stones, game.stones) else NONE
        self._stones = game.stones.copy()
        is_crowded = 2 * max(state["nodes"], state["edges"] / EDGES_PER_NODE) > self._room
        is_too_large = is_crowded and state["nodes"] > KEPT_NODES_PER_SECOND * seconds
        if root == NONE or is_too_large or graph.nodes[state["root"]]["in_flight"]:
            state["nodes"], state["edges"], state["root"], graph.table[:] = 1, 0, NONE, NONE
            return key
        if is_crowded:
            nodes.keep_reachable(graph, root)
        state["root"] = nodes.find(graph, key)
        return key


def _follows(earlier: Stones, later: Stones) -> bool:
    """Tell whether the later board is the earlier one with more stones."""
    differs = earlier != later
    return bool(differs.any() and not earlier[differs].any() and (later[differs] > 0).all())
