"""The search of a single game, against the clock: batched leaves, a tree kept between moves, and proofs.

The method is PUCT, which can stop at any moment. Sequential halving must know its budget beforehand.
"""

import math
import time
from collections.abc import Sequence

import numpy as np

from hpcrl.alphazero.game import SearchResult
from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.networks.inference import Inference
from hpcrl.gomoku.networks.planes import Points, symmetries
from hpcrl.gomoku.search import descent, leaves, transpositions
from hpcrl.gomoku.search.search import (
    NON_FINITE,
    bytes_per_node,
    make_params,
    make_trees,
    search_result,
    untouched_zeros,
)
from hpcrl.nn.arrays import Floats
from hpcrl.rl.inference import Future
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.world import Steps
from hpcrl.search.tree import Nodes

DEFAULT_TREE_BYTES = 256 * 2**20
LARGEST_BATCH, SMALLEST_BATCH = 32, 4
VISITS_PER_LEAF_IN_FLIGHT = 12  # Leaves that wait for the network are chosen blind, so they are kept few.
UNVISITED_PENALTY = 0.15
# Short searches teach a sharp policy. A long one does better to soften it, and to trust values more.
PRIOR_TEMPERATURE, SHARE_OF_C_PUCT = 1.5, 0.6
NO_LIMIT = -1  # A count of simulations that is never reached.
# Cautious speeds, which keep work that cannot be interrupted to a small part of a move's time.
FOURS_PER_SECOND, MOST_FOURS, FEWEST_FOURS = 10_000, 200_000, 50
KEPT_BYTES_PER_SECOND = 5e8


def deadline_for(seconds: float) -> float:
    """Return when a search that begins now must stop, with a margin for stalls: 15 ms is common."""
    return time.monotonic() + seconds - min(0.25 * seconds, 0.03)


class TimedSearch:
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
        self._trees: descent.TreeBatch | None = None
        self._built_for: object = None
        self._waiting: list[tuple[Points, Future]] = []  # The batches that helpers hold, with their paths.
        self._seconds_per_leaf = 1e-3  # Until it has been measured.

    def search(
        self,
        game: Game,
        rng: np.random.Generator,
        *,
        deadline: float = math.inf,
        simulations: int | None = None,
        tree_bytes: int = DEFAULT_TREE_BYTES,
    ) -> SearchResult:
        """Search until the deadline by time.monotonic(), the simulations, a proof or a full tree.

        It always looks once. Against the clock it also stops when its choice can no longer be overtaken.
        """
        began = time.monotonic()
        trees, kept = self._tree_for(game, tree_bytes, deadline - began)
        params = make_params(self._settings, game.rules, search_forced=self._search_forced)
        fours = int(min(MOST_FOURS, max(FEWEST_FOURS, FOURS_PER_SECOND * (deadline - began))))
        self._seconds_per_leaf /= 2  # Or one stall could keep it from ever being measured again.
        params = params._replace(
            gumbel=False,
            c_puct=SHARE_OF_C_PUCT * params.c_puct,
            simulations=simulations or NO_LIMIT,
            unvisited_penalty=UNVISITED_PENALTY,
            vcf_budget=fours if params.vcf_budget else 0,
        )
        descent.init_root(params, trees, 0, game.stones, game.ply, kept)
        seed = int(rng.integers(2**63))
        transpositions.enter_all(
            trees.layouts[0], trees.nodes[0], int(trees.slots["size"][0]), self._table, seed
        )
        self._search(params, trees, seed, began, deadline)
        return search_result(params, trees, 0)

    def _tree_for(self, game: Game, tree_bytes: int, seconds: float) -> tuple[descent.TreeBatch, int]:
        """Return a batch of one tree, and how many of its nodes lie below this position."""
        rules = game.rules
        nodes = max(tree_bytes // bytes_per_node(rules), 2 * rules.area)
        if not self._trees or self._built_for != (rules, nodes):
            self._trees = None  # So that two never stand at once.
            self._trees, self._built_for = make_trees(rules, 1, nodes, 1), (rules, nodes)
            self._table = untouched_zeros((2 ** (nodes.bit_length() - 1),), transpositions.ENTRY)
            count = 8 if self._settings.random_symmetry else 1
            self._symmetries = symmetries(rules.width, rules.height)[:count]
            shape = LARGEST_BATCH, self._network.planes.total, rules.height, rules.width
            self._images = np.zeros(shape, np.uint8)
            self._planes = self._images.reshape(*shape[:2], -1)
        trees, unanswered, self._waiting = self._trees, bool(self._waiting), []
        slot = trees.slots[0]
        moves = _moves_between(trees.stones[0], int(slot["ply"]), game)
        is_too_large = slot["size"] * bytes_per_node(rules) > KEPT_BYTES_PER_SECOND * seconds
        if unanswered or moves is None or is_too_large:
            return trees, 0
        kept = leaves.advance_root(trees.nodes[0], trees.priors[0], int(slot["size"]), moves)
        return trees, kept if kept < nodes - 2 * rules.area else 0

    def _search(
        self, params: descent.SearchParams, trees: descent.TreeBatch, seed: int, began: float, deadline: float
    ) -> None:
        remote, nodes, phases, done = self._remote, trees.nodes[0], trees.slots["phase"], trees.slots["done"]
        looked = bool(trees.slots["size"][0])
        while phases[0] == descent.SEARCHING:
            self._collect(trees)
            now = time.monotonic()
            left = deadline - now
            speed = done[0] / (now - began) if 4 * (now - began) > left > 0 else 0.0  # Unsure at first.
            count = self._batch_size(nodes, left, speed)
            if looked and not count:
                break
            paths = np.empty((leaves.PATHS_PER_ROW * max(1, count), 2), np.int64)
            kinds, planes = self._network.planes, self._planes[: max(1, count)]
            rows, made = leaves.select_leaves(
                params, trees, self._symmetries, seed, self._table, kinds, planes, paths
            )
            paths, images = paths[:made], self._images[:rows]
            if rows > SMALLEST_BATCH and remote.has_room and left > 8 * rows * self._seconds_per_leaf:
                self._waiting.append((paths, remote.submit(images)))
            elif made:
                nothing = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
                self._expand(trees, paths, *(self._network.submit(images).result() if rows else nothing))
                if rows >= max(1, count):
                    cost = (time.monotonic() - now) / rows
                    self._seconds_per_leaf += (cost - self._seconds_per_leaf) / 2
            looked = True
        while self._waiting and time.monotonic() < deadline:
            self._collect(trees)

    def _batch_size(self, nodes: Nodes, seconds_left: float, speed: float) -> int:
        """Return how many leaves to gather next, or 0 to stop."""
        visits, lead = leaves.visit_lead(nodes)
        if speed and lead > speed * seconds_left:
            return 0
        wanted = visits // (VISITS_PER_LEAF_IN_FLIGHT * (1 + len(self._waiting)))
        affordable = seconds_left / (2 * self._seconds_per_leaf)
        return int(max(0, min(affordable, LARGEST_BATCH, max(SMALLEST_BATCH, wanted))))

    def _collect(self, trees: descent.TreeBatch) -> None:
        self._remote.poll()
        for paths, future in self._waiting:
            if future.outputs:
                self._expand(trees, paths, *future.outputs)
        self._waiting = [(paths, future) for paths, future in self._waiting if not future.outputs]

    def _expand(self, trees: descent.TreeBatch, paths: Points, logits: Floats, values: Floats) -> None:
        if not leaves.expand(trees, self._symmetries, paths, logits / PRIOR_TEMPERATURE, values):
            raise Fault(NON_FINITE)


def _moves_between(stones: np.ndarray, ply: int, game: Game) -> Points | None:
    """Return the one or two moves that lead from an earlier position to the game's, if there are such."""
    changed = np.flatnonzero(stones != game.stones)
    moves = changed[np.argsort(game.stones[changed])]
    follows = game.stones[moves].tolist() == list(range(ply + 1, game.ply + 1)) and not stones[moves].any()
    return moves if follows and 1 <= len(moves) <= 2 else None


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
