"""Searches of many positions at once, which share each batch of the network."""

import math
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.gomoku import config
from hpcrl.gomoku.board import lines, shapes
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.network.planes import Floats, symmetries
from hpcrl.gomoku.search import descent
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.memory import require_memory
from hpcrl.search import tree

NODES_PER_SIMULATION = 3  # Forced moves add nodes without using up simulations.
FOURS_AT_A_ROOT = 200
NON_FINITE = "the network's output is non-finite."
_NO_EXPLORATION = config.SelfPlay()


@dataclass(frozen=True)
class SearchResult:
    move: int
    value: float  # To the mover, from -1 to 1.
    policy: Floats  # [A]
    simulations: int
    obvious: bool  # The rules or the solver left nothing to choose.


def bytes_per_node(rules: Rules) -> int:
    return tree.NODE.itemsize + 4 * rules.area


def make_plan(
    settings: config.Search, rules: Rules, exploration: config.SelfPlay | None = None, *, search_forced: bool
) -> descent.SearchParams:
    noise = exploration or _NO_EXPLORATION
    return descent.SearchParams(
        simulations=settings.simulations,
        gumbel=settings.method == "gumbel",
        value_scale=float(settings.value_scale),
        c_puct=float(settings.c_puct),
        unvisited_as_parent=settings.unvisited == "parent",
        unvisited_penalty=0.0,
        explore=exploration is not None,
        dirichlet_alpha=float(noise.dirichlet_alpha),
        dirichlet_weight=float(noise.dirichlet_weight),
        noise_everywhere=noise.noise_at == "all",
        search_forced=search_forced,
        fours=FOURS_AT_A_ROOT if settings.solver and shapes.are_exact(rules) else 0,
    )


def _untouched_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """np.zeros may clear a tree's memory at once, or by huge pages, and either can outlast a move's time."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    return np.frombuffer(pages, dtype).reshape(shape)


def make_forest(rules: Rules, slots: int, nodes: int, considered: int) -> descent.TreeBatch:
    return descent.TreeBatch(
        slots=np.zeros(slots, descent.SLOT),
        stones=np.zeros((slots, rules.area), np.int16),
        nodes=_untouched_zeros((slots, nodes), tree.NODE),
        priors=_untouched_zeros((slots, nodes, rules.area), np.float32),
        noise=np.zeros((slots, rules.area), np.float32),
        candidates=np.zeros((slots, considered), np.int64),
        positions=np.zeros(slots, lines.POSITION),
        layouts=shapes.layout_of(rules),
    )


def conclusion(plan: descent.SearchParams, forest: descent.TreeBatch, slot: int) -> SearchResult:
    policy = np.zeros(forest.stones.shape[1], np.float32)
    move, value, obvious, simulations = descent.conclude(plan, forest, slot, policy)
    return SearchResult(move, value, policy, simulations, obvious)


class BatchedSearch:
    """`start` one, call `select_leaves` and `expand` until it is `finished`, and `take_result`."""

    def __init__(
        self,
        rules: Rules,
        settings: config.Search,
        slots: int,
        input_planes: int,
        rng: np.random.Generator,
        *,
        exploration: config.SelfPlay | None = None,
        search_forced: bool = False,
    ) -> None:
        self.rules, self.rng = rules, rng
        self.evaluations = 0
        self._plan = make_plan(settings, rules, exploration, search_forced=search_forced)
        self._keeps_subtree = settings.keep_subtree and exploration is not None
        simulations = settings.simulations * (1 + self._keeps_subtree)
        nodes = NODES_PER_SIMULATION * simulations + 16
        needed = slots * (nodes * bytes_per_node(rules) + lines.POSITION.itemsize)
        require_memory(needed, f"search.simulations={settings.simulations} in {slots} games at once")
        self.trees = make_forest(rules, slots, nodes, min(settings.considered, settings.simulations))
        self._phases = self.trees.slots["phase"]
        self._symmetries = symmetries(rules.width, rules.height)[: 8 if settings.random_symmetry else 1]
        self._planes = np.zeros((slots, input_planes, rules.area), np.float32)
        self._images = self._planes.reshape(slots, input_planes, rules.height, rules.width)
        self._asking = np.zeros(slots, np.int64)

    def start(self, slot: int, game: Game, *, follows_last: bool = False) -> None:
        """`follows_last` says that the game is one move on from this slot's last search."""
        kept, forest = 0, self.trees
        if follows_last and self._keeps_subtree:
            size = int(forest.slots["size"][slot])
            kept = tree.keep_subtree(forest.nodes[slot], forest.priors[slot], size, game.moves[-1])
            kept *= kept + 2 * self._plan.simulations <= forest.nodes.shape[1]
        descent.plant(self._plan, forest, slot, game.stones, game.ply, kept)

    def select_leaves(self) -> Floats:
        """Advance every search to a leaf that needs the network. Returns their planes [N, C, height, width].

        N may be 0. The planes are valid until the next call, and `expand` must come before it.
        """
        rows = descent.gather(self._plan, self.trees, self._symmetries, self.rng, self._planes, self._asking)
        self.evaluations += rows
        return self._images[:rows]

    def expand(self, logits: Floats, values: Floats) -> None:
        """Expand the selected leaves with the network's logits [N, A], and back up its values [N]."""
        if not descent.absorb(
            self._plan, self.trees, self._symmetries, self.rng, self._asking, logits, values
        ):
            raise Fault(NON_FINITE)

    @property
    def searching(self) -> bool:
        return bool((self._phases == descent.SEARCHING).any())

    def finished(self) -> list[int]:
        return np.flatnonzero(self._phases == descent.FINISHED).tolist()

    def take_result(self, slot: int) -> SearchResult:
        """End a search, finished or not, and free its slot."""
        return conclusion(self._plan, self.trees, slot)

    def state(self) -> dict[str, Any]:
        forest, used = self.trees, max(1, int(self.trees.slots["size"].max()))
        trees = {"nodes": forest.nodes[:, :used], "priors": forest.priors[:, :used]}
        return {name: getattr(forest, name) for name in ("slots", "stones", "noise", "candidates")} | trees

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in state.items():
            getattr(self.trees, name)[tuple(map(slice, array.shape))] = array
        descent.set_up_positions(self.trees)
