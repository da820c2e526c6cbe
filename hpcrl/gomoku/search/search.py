"""Searches of many positions at once, which share each batch of the network."""

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.sizes import FIRST_SIMULATIONS, considered
from hpcrl.gomoku import config
from hpcrl.gomoku.board import lines, shapes
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.networks.planes import Planes, PlaneSet, symmetries
from hpcrl.gomoku.search import descent
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.memory import require_memory
from hpcrl.search import tree

NODES_PER_SIMULATION = 3  # Forced moves add nodes without using up simulations.
ROOT_VCF_BUDGET = 200
NON_FINITE = "the network's output is non-finite."
_NO_EXPLORATION = config.SelfPlay()


def _bytes_per_node(rules: Rules) -> int:
    return tree.NODE.itemsize + 4 * rules.area


def _make_params(
    settings: config.Search, rules: Rules, exploration: config.SelfPlay | None = None, *, search_forced: bool
) -> descent.SearchParams:
    noise = exploration or _NO_EXPLORATION
    return descent.SearchParams(
        simulations=settings.simulations or FIRST_SIMULATIONS,
        gumbel=settings.method == "gumbel",
        value_scale=float(settings.value_scale),
        c_puct=float(settings.c_puct),
        unvisited_as_parent=settings.unvisited == "parent",
        explore=exploration is not None,
        dirichlet_alpha=float(noise.dirichlet_alpha),
        dirichlet_weight=float(noise.dirichlet_weight),
        noise_everywhere=noise.noise_at == "all",
        search_forced=search_forced,
        vcf_budget=ROOT_VCF_BUDGET if settings.solver and shapes.are_exact(rules) else 0,
    )


def untouched_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros whose pages are cleared on first use. np.zeros can take longer than a move's time."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    return np.frombuffer(pages, dtype).reshape(shape)


def _make_trees(rules: Rules, slots: int, nodes: int, considered: int) -> descent.TreeBatch:
    return descent.TreeBatch(
        slots=np.zeros(slots, descent.SLOT),
        stones=np.zeros((slots, rules.area), np.int16),
        nodes=untouched_zeros((slots, nodes), tree.NODE),
        priors=untouched_zeros((slots, nodes, rules.area), np.float32),
        noise=np.zeros((slots, rules.area), np.float32),
        candidates=np.zeros((slots, considered), np.int64),
        positions=np.zeros(slots, lines.POSITION),
        layouts=shapes.layout_of(rules),
    )


def _search_result(params: descent.SearchParams, trees: descent.TreeBatch, slot: int) -> SearchResult:
    policy = np.zeros(trees.stones.shape[1], np.float32)
    move, value, obvious, simulations = descent.root_policy(params, trees, slot, policy)
    return SearchResult(move, value, policy, simulations, obvious)


class BatchedSearch:
    """Gomoku's `alphazero.game.Search`. Its leaves are planes [N, C, height, width]."""

    def __init__(
        self,
        rules: Rules,
        settings: config.Search,
        slots: int,
        kinds: PlaneSet,
        rng: np.random.Generator,
        *,
        exploration: config.SelfPlay | None = None,
        search_forced: bool = False,
    ) -> None:
        self.rules, self.rng, self._kinds = rules, rng, kinds
        self.evaluations = 0
        self._params = _make_params(settings, rules, exploration, search_forced=search_forced)
        self._keeps_subtree = settings.keep_subtree and exploration is not None
        simulations = self._params.simulations
        nodes = NODES_PER_SIMULATION * (2 * simulations if self._keeps_subtree else simulations) + 16
        needed = slots * (nodes * _bytes_per_node(rules) + lines.POSITION.itemsize)
        require_memory(needed, f"search.simulations={simulations} in {slots} games at once")
        self.trees = _make_trees(rules, slots, nodes, considered(settings, simulations))
        self._phases = self.trees.slots["phase"]
        self._symmetries = symmetries(rules.width, rules.height)[: 8 if settings.random_symmetry else 1]
        self._planes = np.zeros((slots, kinds.total, rules.area), np.uint8)
        self._images = self._planes.reshape(slots, kinds.total, rules.height, rules.width)
        self._leaf_slots = np.zeros(slots, np.int64)

    def start(self, slot: int, game: Game, *, follows_last: bool = False) -> None:
        kept, trees = 0, self.trees
        if follows_last and self._keeps_subtree:
            size = int(trees.slots["size"][slot])
            kept = tree.keep_subtree(trees.nodes[slot], trees.priors[slot], size, game.moves[-1])
            if kept + 2 * self._params.simulations > trees.nodes.shape[1]:
                kept = 0  # The reused subtree leaves no room to search.
        descent.init_root(self._params, trees, slot, game.stones, game.ply, kept)

    def select_leaves(self) -> Planes:
        rows = descent.select_leaves(
            self._params, self.trees, self._symmetries, self.rng, self._kinds, self._planes, self._leaf_slots
        )
        self.evaluations += rows
        return self._images[:rows]

    def expand(self, logits: Floats, values: Floats) -> None:
        if not descent.expand(
            self._params, self.trees, self._symmetries, self.rng, self._leaf_slots, logits, values
        ):
            raise Fault(NON_FINITE)

    def finished(self) -> list[int]:
        return np.flatnonzero(self._phases == descent.FINISHED).tolist()

    def take_result(self, slot: int) -> SearchResult:
        """End a search, finished or not, and free its slot."""
        return _search_result(self._params, self.trees, slot)

    def state(self) -> dict[str, Any]:
        trees, used = self.trees, max(1, int(self.trees.slots["size"].max()))
        in_use = {"nodes": trees.nodes[:, :used], "priors": trees.priors[:, :used]}
        return {name: getattr(trees, name) for name in ("slots", "stones", "noise", "candidates")} | in_use

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in state.items():
            getattr(self.trees, name)[tuple(map(slice, array.shape))] = array
        descent.set_up_positions(self.trees)
