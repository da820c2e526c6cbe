"""Search over a learnt model, for a batch of roots.

Continuous actions are sampled at each node, with equal priors (Hubert et al. 2021, Sampled MuZero).
"""

from typing import NamedTuple, Protocol

import numpy as np

from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats, Integers
from hpcrl.runtime.errors import Fault
from hpcrl.search.tree import NODE
from hpcrl.unizero.config.model import SearchSettings
from hpcrl.unizero.networks.model import MIN_STD, STD_RANGE
from hpcrl.unizero.search import descent
from hpcrl.unizero.tasks.task import Task

LARGEST_DRAW = 4.0  # Before the tanh.


class Context(NamedTuple):
    """The last steps before each root, oldest first. What lies past a length is ignored."""

    latents: Floats  # [B, C, d]
    actions: Floats  # [B, C, D], each taken at its latent.
    lengths: Integers  # [B]


class Dynamics(Protocol):
    """A model as the search sees it. Policies are logits, or as `model.gaussian` takes them."""

    def start(self, context: Context, nodes: int) -> tuple[Floats, Floats]:
        """Make room for trees of this many nodes, and return the roots' policies [B, P] and values [B]."""

    def step(self, leaf: int, parents: Integers, actions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Make node `leaf` of each tree. Return rewards, chances of going on, policies and values."""


class SearchResult(NamedTuple):
    sampled_actions: Floats  # [B, A, D]: the actions that the root could choose from.
    policies: Floats  # [B, A]: the target for the policy head.
    best: Integers  # [B]
    predicted: Floats  # [B]: the root's value before the search,
    searched: Floats  # [B]: and after it.

    def actions(self, chosen: Integers) -> Floats:
        return self.sampled_actions[np.arange(len(chosen)), chosen]


@np.errstate(over="ignore", invalid="ignore")  # A non-finite result is refused with a clearer message.
def search(
    dynamics: Dynamics,
    context: Context,
    task: Task,
    settings: SearchSettings,
    *,
    simulations: int,
    discount: float,
    rng: np.random.Generator | None,
    masks: Masks | None = None,
) -> SearchResult:
    """Search from each root. Without an `rng` there is no noise, and no root's result depends on another.

    `masks` hold only at the roots. Below them the policy head stands in, as its targets are zero for
    forbidden actions.
    """
    roots, width, explores = len(context.lengths), task.choices or settings.samples, rng is not None
    rng, rows = rng or np.random.default_rng(0), np.arange(roots)
    node_actions = _NodeActions(task, (simulations + 1, roots, width), rng, explores=explores)
    policies, predicted = dynamics.start(context, simulations + 1)
    _require(np.isfinite(policies).all() and np.isfinite(predicted).all())
    logits = node_actions.expand(0, policies)
    allowed = np.ones((roots, width), np.bool_) if masks is None else np.ascontiguousarray(masks)
    if not simulations:
        best = np.where(allowed, logits, -np.inf).argmax(1)
        return SearchResult(
            node_actions.actions[0], np.eye(width, dtype=np.float32)[best], best, predicted, predicted
        )

    params = descent.SearchParams(
        simulations, float(discount), settings.uses_gumbel(task.choices), float(settings.value_scale)
    )
    trees = _new_trees(roots, simulations + 1, width, min(width, settings.considered, simulations))
    if explores and params.gumbel:
        trees.noise[:] = rng.gumbel(size=(roots, width))
    weight = float(settings.dirichlet_weight) if explores and not params.gumbel else 0.0
    descent.init_root(trees, logits, allowed, predicted, float(settings.dirichlet_alpha), weight, rng)
    chances = rng.random((simulations, roots)) if explores else rng.random((simulations, 1)).repeat(roots, 1)
    for done in range(simulations):
        descent.simulate(params, trees, done, chances[done])
        actions = node_actions.actions[trees.parents, rows, trees.actions]
        rewards, continuations, policies, values = dynamics.step(done + 1, trees.parents, actions)
        logits = node_actions.expand(done + 1, policies)
        _require(descent.expand(params, trees, done + 1, rewards, continuations, logits, values))
    targets, best = np.zeros((roots, width), np.float32), np.empty(roots, np.int64)
    searched = np.empty(roots, np.float32)
    descent.read_results(params, trees, targets, best, searched)
    return SearchResult(node_actions.actions[0].copy(), targets, best, predicted, searched)


class _NodeActions:
    """The actions [N, B, A, D] that each node of each tree can take."""

    def __init__(
        self, task: Task, shape: tuple[int, int, int], rng: np.random.Generator, *, explores: bool
    ) -> None:
        nodes, roots, width = shape
        self._draws: Floats | None = None
        if task.choices:
            self.actions = np.broadcast_to(np.arange(width, dtype=np.float32)[:, None], (*shape, 1))
            return
        self.actions = np.empty((*shape, task.action_width), np.float32)
        self._equal = np.zeros((roots, width), np.float32)
        self._draws = rng.standard_normal(
            (nodes, roots if explores else 1, width, task.action_width), np.float32
        )
        if not explores:
            self._draws[:, :, 0] = 0  # So the first action is the policy's mode.

    def expand(self, node: int, policies: Floats) -> Floats:
        """Give a new node its actions, and return their logits."""
        if self._draws is None:
            return np.ascontiguousarray(policies)
        mean, raw = policies[:, None, 0::2], policies[:, None, 1::2]
        std = MIN_STD + STD_RANGE / 2 * (1 + np.tanh(raw / 2))
        np.tanh((mean + std * self._draws[node]).clip(-LARGEST_DRAW, LARGEST_DRAW), out=self.actions[node])
        return self._equal


def _new_trees(roots: int, nodes: int, width: int, considered: int) -> descent.TreeBatch:
    return descent.TreeBatch(
        nodes=np.empty((roots, nodes), NODE),
        priors=np.empty((roots, nodes, width), np.float32),
        bounds=np.empty((roots, 2)),
        noise=np.zeros((roots, width), np.float32),
        candidates=np.empty((roots, considered), np.int64),
        considered=np.empty(roots, np.int64),
        parents=np.empty(roots, np.int64),
        actions=np.empty(roots, np.int64),
        waiting=np.empty(roots, np.bool_),
    )


def _require(finite: bool | np.bool_) -> None:
    if not finite:
        raise Fault("the model's outputs are non-finite. Check the observations, or lower learning.rate.")
