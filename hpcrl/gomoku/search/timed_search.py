"""The search of a single game, against the clock: batched leaves, a tree kept between moves, and proofs.

The method is PUCT, which can stop at any moment. Sequential halving must know its budget beforehand.
"""

import math
import time
from collections.abc import Sequence

import numpy as np

from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.network.inference import Inference
from hpcrl.gomoku.network.planes import Floats, Points, symmetries
from hpcrl.gomoku.search import descent, leaves
from hpcrl.gomoku.search.search import (
    NON_FINITE,
    SearchResult,
    bytes_per_node,
    conclusion,
    make_forest,
    make_plan,
)
from hpcrl.runtime.comm.world import Group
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
        team: RemoteInference | None = None,
        *,
        search_forced: bool = False,
    ) -> None:
        self._network, self._settings, self._team = network, settings, team or RemoteInference(Group())
        self._search_forced = search_forced
        self._forest: descent.TreeBatch | None = None
        self._built_for: object = None
        self._waiting: dict[int, Points] = {}  # The walks of batches that helpers hold, by their id.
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
        forest, kept = self._tree_for(game, tree_bytes, deadline - began)
        plan = make_plan(self._settings, game.rules, search_forced=self._search_forced)
        fours = int(min(MOST_FOURS, max(FEWEST_FOURS, FOURS_PER_SECOND * (deadline - began))))
        self._seconds_per_leaf /= 2  # Or one stall could keep it from ever being measured again.
        plan = plan._replace(
            gumbel=False,
            c_puct=SHARE_OF_C_PUCT * plan.c_puct,
            simulations=simulations or NO_LIMIT,
            unvisited_penalty=UNVISITED_PENALTY,
            fours=fours if plan.fours else 0,
        )
        descent.plant(plan, forest, 0, game.stones, game.ply, kept)
        self._search(plan, forest, int(rng.integers(2**20)), began, deadline)
        return conclusion(plan, forest, 0)

    def _tree_for(self, game: Game, tree_bytes: int, seconds: float) -> tuple[descent.TreeBatch, int]:
        """Return the forest of one tree, and how many of its nodes lie below this position."""
        rules = game.rules
        nodes = max(tree_bytes // bytes_per_node(rules), 2 * rules.area)
        if not self._forest or self._built_for != (rules, nodes):
            self._forest = None  # So that two never stand at once.
            self._forest, self._built_for = make_forest(rules, 1, nodes, 1), (rules, nodes)
            self._symmetries = symmetries(rules.width, rules.height)[
                : 8 if self._settings.random_symmetry else 1
            ]
            shape = LARGEST_BATCH, self._network.input_planes, rules.height, rules.width
            self._images = np.zeros(shape, np.float32)
            self._planes = self._images.reshape(*shape[:2], -1)
        forest, unanswered, self._waiting = self._forest, bool(self._waiting), {}
        slot = forest.slots[0]
        moves = _moves_between(forest.stones[0], int(slot["ply"]), game)
        if (
            unanswered
            or moves is None
            or slot["size"] * bytes_per_node(rules) > KEPT_BYTES_PER_SECOND * seconds
        ):
            return forest, 0
        kept = leaves.keep_line(forest.nodes[0], forest.priors[0], int(slot["size"]), moves)
        return forest, kept if kept < nodes - 2 * rules.area else 0

    def _search(
        self, plan: descent.SearchParams, forest: descent.TreeBatch, salt: int, began: float, deadline: float
    ) -> None:
        team, nodes, phases, done = self._team, forest.nodes[0], forest.slots["phase"], forest.slots["done"]
        looked = bool(forest.slots["size"][0])
        while phases[0] == descent.SEARCHING:
            self._collect(forest)
            now = time.monotonic()
            left = deadline - now
            speed = done[0] / (now - began) if 4 * (now - began) > left > 0 else 0.0  # Unsure at first.
            count = self._batch_size(nodes, left, speed)
            if looked and not count:
                break
            walks = np.empty((leaves.WALKS_PER_ROW * max(1, count), 2), np.int64)
            rows, made = leaves.gather(
                plan, forest, self._symmetries, salt, self._planes[: max(1, count)], walks
            )
            walks, images = walks[:made], self._images[:rows]
            if rows > SMALLEST_BATCH and team.has_room and left > 8 * rows * self._seconds_per_leaf:
                self._waiting[id(walks)] = walks
                team.hand_out(walks, images)
            elif made:
                nothing = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
                self._absorb(forest, walks, *(self._network.submit(images).result() if rows else nothing))
                if rows >= max(1, count):
                    cost = (time.monotonic() - now) / rows
                    self._seconds_per_leaf += (cost - self._seconds_per_leaf) / 2
            looked = True
        while self._waiting and time.monotonic() < deadline:
            self._collect(forest)

    def _batch_size(self, nodes: Nodes, seconds_left: float, speed: float) -> int:
        """Return how many leaves to gather next, or 0 to stop."""
        visits, lead = leaves.standing(nodes)
        if speed and lead > speed * seconds_left:
            return 0
        wanted = visits // (VISITS_PER_LEAF_IN_FLIGHT * (1 + len(self._waiting)))
        affordable = seconds_left / (2 * self._seconds_per_leaf)
        return int(max(0, min(affordable, LARGEST_BATCH, max(SMALLEST_BATCH, wanted))))

    def _collect(self, forest: descent.TreeBatch) -> None:
        for walks, logits, values in self._team.answers():
            if self._waiting.pop(id(walks), None) is not None:  # Otherwise it is an earlier move's.
                self._absorb(forest, walks, logits, values)

    def _absorb(self, forest: descent.TreeBatch, walks: Points, logits: Floats, values: Floats) -> None:
        if not leaves.absorb(forest, self._symmetries, walks, logits / PRIOR_TEMPERATURE, values):
            raise Fault(NON_FINITE)


def _moves_between(stones: np.ndarray, ply: int, game: Game) -> Points | None:
    """Return the one or two moves that lead from an earlier position to the game's, if there are such."""
    changed = np.flatnonzero(stones != game.stones)
    moves = changed[np.argsort(game.stones[changed])]
    follows = game.stones[moves].tolist() == list(range(ply + 1, game.ply + 1)) and not stones[moves].any()
    return moves if follows and 1 <= len(moves) <= 2 else None


class TimedPlayer:
    def __init__(self, network: Inference, settings: config.Search, seconds: float) -> None:
        self._thinker, self._seconds = TimedSearch(network, settings), seconds
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        moves = []
        for game in games:
            found = self._thinker.search(game, rng, deadline=deadline_for(self._seconds))
            moves.append(found.move)
            self.work += found.simulations
            yield None
        return moves
