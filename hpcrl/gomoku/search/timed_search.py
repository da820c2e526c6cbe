"""The search of a single game, against the clock, on a graph of positions that is kept between moves.

The method is PUCT, which can stop at any moment. Sequential halving must know its budget beforehand.
"""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.game import SearchResult
from hpcrl.gomoku import config
from hpcrl.gomoku.board import shapes
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.networks.inference import Inference
from hpcrl.gomoku.networks.linenet.compiled import LineInference
from hpcrl.gomoku.networks.planes import symmetries
from hpcrl.gomoku.search import proofs
from hpcrl.gomoku.search.graph import walks
from hpcrl.gomoku.search.graph.kept import KeptGraph
from hpcrl.gomoku.search.graph.nodes import Graph
from hpcrl.gomoku.search.graph.values import best_edge
from hpcrl.gomoku.search.search import NON_FINITE
from hpcrl.nn.arrays import Floats
from hpcrl.rl.inference import Future
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.world import Steps

DEFAULT_GRAPH_BYTES = 256 * 2**20
LARGEST_BATCH, SMALLEST_BATCH = 32, 4
WALKS_PER_ROW = 3  # Bounds a batch's time, since many walks end without a request.
VISITS_PER_LEAF_IN_FLIGHT = 12  # Leaves that wait for the network are chosen blind, so they are kept few.
LONGEST_TURN = 256  # Simulations between looks at the clock, when a kernel calls the network itself.
NO_LIMIT = 2**62
SHARE_OF_C_PUCT = 0.75  # It and the constants of the graph were tuned together, by matches.
# A cautious speed, which keeps the solver to a small part of a move's time, since it cannot be interrupted.
FOURS_PER_SECOND, MOST_FOURS, FEWEST_FOURS = 10_000, 200_000, 50


def deadline_for(seconds: float) -> float:
    """Return when a search that begins now must stop, with a margin for stalls: 15 ms is common."""
    return time.monotonic() + seconds - min(0.25 * seconds, 0.03)


class TimedSearch:
    """A line network on one core gets one leaf at a time. Other networks, and helpers, get batches."""

    def __init__(
        self,
        network: Inference,
        settings: config.Search,
        remote: RemoteInference | None = None,
        *,
        search_forced: bool = False,
    ) -> None:
        self._network, self._settings, self._remote = network, settings, remote or RemoteInference(Group())
        self._search_forced = search_forced
        self._lines = network if isinstance(network, LineInference) and not self._remote.has_room else None
        self._kept: KeptGraph | None = None
        self._waiting: list[tuple[NDArray[Any], Future]] = []  # The batches that helpers hold, with walks.
        self._walks = np.zeros(WALKS_PER_ROW * LARGEST_BATCH, walks.WALK)
        self._seconds_per_leaf = 1e-3  # Until it has been measured.

    @property
    def graph(self) -> Graph:
        assert self._kept
        return self._kept.graph

    def search(
        self,
        game: Game,
        rng: np.random.Generator,
        *,
        deadline: float = math.inf,
        simulations: int | None = None,
        graph_bytes: int = DEFAULT_GRAPH_BYTES,
    ) -> SearchResult:
        """Search until the deadline by time.monotonic(), the simulations, a proof or a full graph.

        It always looks once. Against the clock it also stops when its choice can no longer be overtaken.
        """
        began, self._waiting, self._seed = time.monotonic(), [], int(rng.integers(2**63))
        self._seconds_per_leaf /= 2  # Or one stall could keep it from ever being measured again.
        key = self._graph_for(game.rules, graph_bytes).move_to(game, deadline - began)
        fours = int(min(MOST_FOURS, max(FEWEST_FOURS, FOURS_PER_SECOND * (deadline - began))))
        uses_solver = self._settings.solver and shapes.are_exact(game.rules)
        graph, walk = self.graph, self._walks[0]
        status, move = walks.set_position(graph, game.stones, game.ply, fours if uses_solver else 0, walk)
        if status != proofs.OPEN and not (status == proofs.FORCED and self._search_forced):
            value = 0.0 if status == proofs.FORCED else 1.0 if status == proofs.WON else -1.0
            policy = (np.arange(game.rules.area) == move).astype(np.float32)
            return SearchResult(move, value, policy, 0, obvious=True)
        if not self._root["edges"]:
            walks.add_root(
                graph, key, walk, self._network.planes, self._symmetries, self._seed, self._planes[0]
            )
            self._scatter(self._walks[:1], *self._network.submit(self._images[:1]).result())
        self._search(simulations or NO_LIMIT, began, deadline)
        return self._result(game.rules)

    @property
    def _root(self) -> Any:
        return self.graph.nodes[self.graph.states[0]["root"]]

    def _graph_for(self, rules: Rules, size_in_bytes: int) -> KeptGraph:
        if not self._kept or (self._kept.rules, self._kept.size_in_bytes) != (rules, size_in_bytes):
            self._kept = KeptGraph(rules, size_in_bytes)
            self.graph.states["c_puct"] = SHARE_OF_C_PUCT * self._settings.c_puct
            self.graph.states["untried_as_parent"] = self._settings.unvisited == "parent"
            count = 8 if self._settings.random_symmetry else 1
            self._symmetries = symmetries(rules.width, rules.height)[:count]
            shape = LARGEST_BATCH, self._network.planes.total, rules.height, rules.width
            self._images, self._logits = np.zeros(shape, np.uint8), np.zeros(rules.area, np.float32)
            self._planes = self._images.reshape(*shape[:2], -1)
        return self._kept

    def _search(self, simulations: int, began: float, deadline: float) -> None:
        graph, state = self.graph, self.graph.states[0]
        while walks.may_walk(graph, simulations) or self._waiting:
            self._collect()
            now = time.monotonic()
            left = deadline - now
            knows_speed = 4 * (now - began) > left > 0
            to_come = state["simulations"] / (now - began) * left if knows_speed else math.inf
            affordable = min(LONGEST_TURN, left / (2 * self._seconds_per_leaf))
            if affordable < 1 or best_edge(graph.nodes, graph.edges, self._root)[1] > to_come:
                break
            if self._lines:
                leaves = self._simulate(self._lines, min(int(affordable), simulations - state["simulations"]))
            else:
                leaves = self.simulate_batch(int(affordable), simulations, left)
            if leaves:
                self._seconds_per_leaf += ((time.monotonic() - now) / leaves - self._seconds_per_leaf) / 2
        while self._waiting and time.monotonic() < deadline:
            self._collect()

    def _simulate(self, network: LineInference, count: int) -> int:
        """Make so many more simulations, and return their new leaves, if most of them had one."""
        graph, state = self.graph, self.graph.states[0]
        nodes, simulations = int(state["nodes"]), int(state["simulations"] + count)
        inputs = network.planes, self._symmetries[0], self._planes[0], self._logits
        layers = network.kernel_arguments(*self._images.shape[2:])
        if not walks.simulate(graph, simulations, self._walks[0], *inputs, *layers):
            raise Fault(NON_FINITE)
        added = min(count, int(state["nodes"]) - nodes)
        return added if 2 * added >= count else 0

    def simulate_batch(self, most: int, simulations: int, seconds_left: float) -> int:
        """Gather a batch, and have it evaluated. Returns its leaves, if it is full and we did that."""
        wanted = self._root["visits"] // (VISITS_PER_LEAF_IN_FLIGHT * (1 + len(self._waiting)))
        count = min(most, LARGEST_BATCH, max(SMALLEST_BATCH, int(wanted)))
        room, planes = self._walks[: WALKS_PER_ROW * count], self._planes[:count]
        rows, waiting = walks.gather(
            self.graph, simulations, room, self._network.planes, self._symmetries, self._seed, planes
        )
        has_time = seconds_left > 8 * rows * self._seconds_per_leaf
        if rows > SMALLEST_BATCH and self._remote.has_room and has_time:
            self._waiting.append((room[:waiting].copy(), self._remote.submit(self._images[:rows])))
            return 0
        nothing = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
        self._scatter(
            room[:waiting], *(self._network.submit(self._images[:rows]).result() if rows else nothing)
        )
        return rows if rows == count else 0

    def _collect(self) -> None:
        if not self._lines:
            self._remote.poll()
        for batch, future in self._waiting:
            if future.outputs:
                self._scatter(batch, *future.outputs)
        self._waiting = [(batch, future) for batch, future in self._waiting if not future.outputs]

    def _scatter(self, batch: NDArray[Any], logits: Floats, values: Floats) -> None:
        if not walks.scatter(self.graph, batch, self._symmetries, logits, values):
            raise Fault(NON_FINITE)

    def _result(self, rules: Rules) -> SearchResult:
        graph, root = self.graph, self._root
        best = graph.edges[best_edge(graph.nodes, graph.edges, root)[0]]
        mean = -graph.nodes[best["child"]]["mean"] if best["visits"] else root["mean"]
        tried = graph.edges[root["first_edge"] :][: root["tried"]]
        visits = np.zeros(rules.area, np.float32)
        visits[tried["point"]] = tried["visits"]
        visits[best["point"]] = max(1, best["visits"])
        value, simulations = walks.unstretched(float(mean)), int(graph.states[0]["simulations"])
        return SearchResult(int(best["point"]), value, visits / visits.sum(), simulations, obvious=False)


class TimedPlayer:
    def __init__(self, network: Inference, settings: config.Search, seconds: float) -> None:
        self._timed_search, self._seconds = TimedSearch(network, settings), seconds
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        moves = []
        for game in games:
            found = self._timed_search.search(game, rng, deadline=deadline_for(self._seconds))
            moves.append(found.move)
            self.work += found.simulations
            yield None
        return moves
