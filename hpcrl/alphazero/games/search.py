"""Searches of many positions at once, which share each batch of the network."""

from typing import Any

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import SelfPlay
from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.games import config, descent
from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.alphazero.games.rules.base import Position, State, outcome_of
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.memory import require_memory
from hpcrl.search import tree
from hpcrl.search.tree import NONE


class BatchedSearch:
    """An `alphazero.game.Search` that keeps the position of every node. `leaves` wait for the network."""

    def __init__(
        self,
        encoder: Encoder,
        settings: config.Search,
        slots: int,
        rng: np.random.Generator,
        exploration: SelfPlay | None = None,
    ) -> None:
        self._encoder, self._rng, noise = encoder, rng, exploration or SelfPlay()
        simulations, actions = sizes.simulations(settings, 0), encoder.rules.actions
        self._params = descent.SearchParams(
            simulations=simulations,
            gumbel=settings.method == "gumbel",
            value_scale=float(settings.value_scale),
            c_puct=float(settings.c_puct),
            unvisited_as_parent=settings.unvisited == "parent",
            solver=settings.solver,
            explore=exploration is not None,
            dirichlet_alpha=float(noise.dirichlet_alpha),
            dirichlet_weight=float(noise.dirichlet_weight),
            noise_everywhere=noise.noise_at == "all",
        )
        nodes = simulations + 1
        needed = slots * nodes * (tree.NODE.itemsize + 4 * actions)
        require_memory(needed, f"search.simulations={simulations} in {slots} games at once")
        self._trees = descent.TreeBatch(
            slots=np.zeros(slots, descent.SLOT),
            nodes=np.zeros((slots, nodes), tree.NODE),
            movers=np.zeros((slots, nodes), np.int8),
            priors=np.zeros((slots, nodes, actions), np.float32),
            noise=np.zeros((slots, actions), np.float32),
            candidates=np.zeros((slots, sizes.considered(settings, simulations)), np.int64),
        )
        self._phases = self._trees.slots["phase"]
        self._requests = np.zeros((slots, 3), np.int64)
        self._symmetries = encoder.symmetries if settings.random_symmetry else 1
        self._root_moves: list[list[int]] = [[] for _ in range(slots)]
        self._positions: list[list[Position]] = [[] for _ in range(slots)]  # By slot and node.
        self.leaves: list[Position] = []
        self.evaluations = 0

    def start(self, slot: int, game: State, *, follows_last: bool = False) -> None:
        self._root_moves[slot], self._positions[slot] = game.moves.copy(), [game.position]
        is_forced = self._params.explore and len(game.position.legal_actions()) == 1
        self._trees.slots[slot] = descent.FINISHED if is_forced else descent.SEARCHING, 0, 0, 0, 0

    def select_leaves(self) -> Floats:
        requests = self._requests[: descent.select_moves(self._params, self._trees, self._requests)]
        movers, outcomes = np.zeros((2, len(requests)), np.int64)
        self.leaves = []
        for row, (slot, parent, action) in enumerate(requests.tolist()):
            positions = self._positions[slot]
            if parent != NONE:
                positions.append(positions[parent].child(action))
            leaf = positions[-1]
            if leaf.is_terminal():
                movers[row], outcomes[row] = NONE, outcome_of(leaf)
            else:
                movers[row] = leaf.current_player()
                self.leaves.append(leaf)
        descent.add_leaves(self._params, self._trees, requests, movers, outcomes)
        self._leaf_slots = requests[movers != NONE, 0]
        self.evaluations += len(self.leaves)
        inputs, self._legal = self._encoder.encode(self.leaves)
        # One for the whole batch. Each tree's leaves are in different batches.
        self._symmetry = int(self._rng.random() * self._symmetries)
        if self._symmetry:
            inputs = inputs.take(self._encoder.input_orders[self._symmetry], axis=1)
        return inputs.reshape(len(inputs), *self._encoder.shape)

    def expand(self, logits: Floats, values: Floats) -> None:
        if not np.isfinite(logits.sum() + values.sum()):
            raise Fault("the network's output is non-finite.")
        unturned = np.empty(logits.shape, np.float32)
        unturned[:, self._encoder.action_orders[self._symmetry]] = logits
        descent.expand(
            self._params, self._trees, self._rng, self._leaf_slots, self._legal, unturned, values.copy()
        )

    def finished(self) -> list[int]:
        return np.flatnonzero(self._phases == descent.FINISHED).tolist()

    def take_result(self, slot: int) -> SearchResult:
        self._phases[slot] = descent.EMPTY
        policy = np.zeros(self._encoder.rules.actions, np.float32)
        if simulations := int(self._trees.slots["done"][slot]):
            move, value = descent.root_policy(self._params, self._trees, slot, policy)
            return SearchResult(move, value, policy, simulations, obvious=False)
        (move,) = self._positions[slot][0].legal_actions()
        policy[move] = 1
        return SearchResult(move, 0.0, policy, 0, obvious=True)

    def state(self) -> dict[str, Any]:
        return self._trees._asdict() | {"root_moves": self._root_moves}

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in self._trees._asdict().items():
            array[:] = state[name]
        self._root_moves = [list(moves) for moves in state["root_moves"]]
        for slot, moves in enumerate(self._root_moves):
            positions = self._positions[slot] = [State(self._encoder.rules.start(), moves).position]
            for node in self._trees.nodes[slot, : self._trees.slots["size"][slot]][1:]:
                positions.append(positions[node["parent"]].child(int(node["action"])))
