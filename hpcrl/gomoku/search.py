"""Searches of many positions at once, which share each batch of the network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcrl.gomoku import config, descent
from hpcrl.gomoku.game import Game
from hpcrl.gomoku.inference import Answer, Inference
from hpcrl.gomoku.planes import Floats, symmetries
from hpcrl.gomoku.rules import Rules
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.hardware import require_memory
from hpcrl.search import tree

NODES_PER_SIMULATION = 3  # Forced blocks add nodes without using up simulations.


@dataclass(frozen=True)
class Conclusion:
    move: int
    value: float  # To the mover, from -1 to 1.
    policy: Floats  # [A]
    simulations: int


def bytes_per_simulation(rules: Rules) -> int:
    return NODES_PER_SIMULATION * (tree.NODE.itemsize + 4 * rules.area)


class Searches:
    """Numbered slots. `start` one, call `ask` and `listen` until it is `finished`, and `conclude`."""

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
        noise = exploration or config.SelfPlay()
        self._plan = descent.Plan(
            simulations=settings.simulations,
            gumbel=settings.method == "gumbel",
            value_scale=float(settings.value_scale),
            c_puct=float(settings.c_puct),
            unvisited_as_parent=settings.unvisited == "parent",
            explore=exploration is not None,
            dirichlet_alpha=float(noise.dirichlet_alpha),
            dirichlet_weight=float(noise.dirichlet_weight),
            noise_everywhere=noise.noise_at == "all",
            search_forced=search_forced,
        )
        self._keeps_subtree = settings.keep_subtree and exploration is not None
        simulations = settings.simulations * (1 + self._keeps_subtree)
        needed = slots * simulations * bytes_per_simulation(rules)
        require_memory(needed, f"search.simulations={settings.simulations} in {slots} games at once")
        nodes = NODES_PER_SIMULATION * simulations + 16
        self.forest = descent.Forest(
            slots=np.zeros(slots, descent.SLOT),
            stones=np.zeros((slots, rules.area), np.int16),
            nodes=np.zeros((slots, nodes), tree.NODE),
            priors=np.zeros((slots, nodes, rules.area), np.float32),
            noise=np.zeros((slots, rules.area), np.float32),
            candidates=np.zeros((slots, min(settings.considered, settings.simulations)), np.int64),
        )
        self._phases = self.forest.slots["phase"]
        self._symmetries = symmetries(rules.width, rules.height)[: 8 if settings.random_symmetry else 1]
        self._planes = np.zeros((slots, input_planes, rules.area), np.float32)
        self._images = self._planes.reshape(slots, input_planes, rules.height, rules.width)
        self._asking = np.zeros(slots, np.int64)
        self._answer: Answer | None = None

    def start(self, slot: int, game: Game, *, follows_last: bool = False) -> None:
        """`follows_last` says that the game is one move on from this slot's last search."""
        kept, forest = 0, self.forest
        if follows_last and self._keeps_subtree:
            size = int(forest.slots["size"][slot])
            kept = tree.keep_subtree(forest.nodes[slot], forest.priors[slot], size, game.moves[-1])
            kept *= kept + 2 * self._plan.simulations <= forest.nodes.shape[1]
        descent.plant(self.rules, self._plan, forest, slot, game.stones, game.ply, kept)

    def ask(self, network: Inference) -> None:
        """Send the network one position from each search. A GPU works on them until `listen`."""
        rows = descent.gather(
            self.rules, self._plan, self.forest, self._symmetries, self.rng, self._planes, self._asking
        )
        self.evaluations += rows
        self._answer = network.submit(self._images[:rows]) if rows else None

    def listen(self) -> None:
        if self._answer:
            (logits, values), self._answer = self._answer(), None
            if not descent.absorb(
                self._plan, self.forest, self._symmetries, self.rng, self._asking, logits, values
            ):
                raise Fault("the network's output is non-finite.")

    @property
    def searching(self) -> bool:
        return bool((self._phases == descent.SEARCHING).any())

    def finished(self) -> list[int]:
        return np.flatnonzero(self._phases == descent.FINISHED).tolist()

    def conclude(self, slot: int) -> Conclusion:
        """End a search, finished or not, and free its slot."""
        policy = np.zeros(self.rules.area, np.float32)
        move, value = descent.conclude(self._plan, self.forest, slot, policy)
        return Conclusion(move, value, policy, int(self.forest.slots["done"][slot]))

    def state(self) -> dict[str, Any]:
        used = max(1, int(self.forest.slots["size"].max()))
        return self.forest._replace(
            nodes=self.forest.nodes[:, :used], priors=self.forest.priors[:, :used]
        )._asdict()

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in self.forest._asdict().items():
            array[tuple(map(slice, state[name].shape))] = state[name]
