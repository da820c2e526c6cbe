"""How ranks, the batch and the loss are shared out among tasks."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hpcrl.nn.arrays import Doubles
from hpcrl.runtime.store.storage import Tree
from hpcrl.unizero.config.training import WIDEST_ALLOCATION, Score, TaskSettings
from hpcrl.unizero.learning import schedules

ALLOCATION_GROWTH = 0.003  # For each round.
SMALLEST_WEIGHT = 0.01
TINY = 1e-6


def blocks(items: int, holders: int) -> list[range]:
    """Cut range(items) into contiguous blocks, the longer ones first."""
    size, longer = divmod(items, holders)
    edges = [holder * size + min(holder, longer) for holder in range(holders + 1)]
    return [range(start, end) for start, end in itertools.pairwise(edges)]


def ranks_of_tasks(tasks: int, ranks: int) -> list[range]:
    """Return the ranks that hold each task. With more ranks than tasks, they share."""
    if ranks > tasks:
        return blocks(ranks, tasks)
    return [range(rank, rank + 1) for rank, shard in enumerate(blocks(tasks, ranks)) for _ in shard]


def allocation_spread(round_number: int) -> float:
    return min(1 + ALLOCATION_GROWTH * round_number, WIDEST_ALLOCATION)


def allocate(episodes: ArrayLike, total: int, spread: float) -> list[int]:
    """Return batches that sum to `total`, inverse to the episodes ended, within `spread` of their mean."""
    shares = 1 / (np.asarray(episodes, np.float64) + 1)
    mean = total / len(shares)
    least, most = max(1, mean / spread), mean * spread
    # The sum is piecewise linear in the scale, with a corner wherever a batch meets a bound.
    corners = np.sort(np.concatenate([least / shares, most / shares]))
    sums = np.clip(corners[:, None] * shares, least, most).sum(1)
    exact = np.clip(np.interp(total, sums, corners) * shares, least, most)
    sizes = np.floor(exact + 1e-9).astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: total - sizes.sum()]] += 1
    return sizes.tolist()


def scores_of(values: Doubles, kind: Score, extremes: Sequence[float] = ()) -> Doubles:
    """Turn the tasks' returns into scores. `extremes` are the least and the greatest of all time."""
    if kind == "rank":
        return (values[:, None] > values).sum(1) + ((values[:, None] == values).sum(1) + 1) / 2
    if kind in ("min_max", "all_time_min_max"):
        low, high = extremes if kind == "all_time_min_max" else (values.min(), values.max())
        return (values - low) / (high - low + TINY)
    scores = np.sign(values) * np.log1p(np.abs(values)) if kind == "symlog" else values
    return scores + (1 - scores.min()) if scores.min() < 0 else scores


def weights_of(
    scores: Doubles, temperature: float, *, reverse: bool = False, softmax: bool = False
) -> Doubles:
    priorities = 1 / (scores + TINY) if reverse else scores
    if softmax:
        logits = (priorities if reverse else -priorities) / temperature
        weights = np.exp(logits - logits.max())
    else:
        weights = (
            (priorities / priorities.max()) ** (1 / temperature)
            if priorities.any()
            else np.ones(len(priorities))
        )
    return np.clip(weights / weights.sum(), SMALLEST_WEIGHT, 1)


class TaskWeights:
    """The weight of each task's loss. All ranks get the same numbers, and so hold the same weights."""

    def __init__(self, settings: TaskSettings, tasks: int) -> None:
        self._settings = settings
        self._returns, self._latent_losses = np.full(tasks, np.nan), np.full(tasks, np.nan)
        self._extremes = np.array([np.inf, -np.inf])

    def record_returns(self, returns: ArrayLike) -> None:
        """Note each task's latest return, which is NaN until it has one."""
        self._returns = np.array(returns, np.float64)
        low, high = self._extremes
        self._extremes = np.array([np.nanmin([low, *self._returns]), np.nanmax([high, *self._returns])])

    def record_latent_losses(self, losses: ArrayLike) -> None:
        self._latent_losses = np.array(losses, np.float64)

    def at(self, updates: int) -> Doubles:
        """Return weights with a mean of 1."""
        settings, weights = self._settings, np.ones(len(self._returns))
        if settings.weigh_by_return and np.isfinite(self._returns).all():
            scores = scores_of(self._returns, settings.score, self._extremes.tolist())
            temperature = schedules.task_temperature(settings, updates)
            weights *= weights_of(scores, temperature, reverse=settings.reverse, softmax=settings.softmax)
        if settings.weigh_by_latent_loss and np.isfinite(self._latent_losses).all():
            weights *= weights_of(scores_of(self._latent_losses, "rank"), 1)
        return weights / weights.mean()

    def state(self) -> Tree:
        return {"returns": self._returns, "latent_losses": self._latent_losses, "extremes": self._extremes}

    def restore(self, state: Tree) -> None:
        self._returns, self._latent_losses = state["returns"], state["latent_losses"]
        self._extremes = state["extremes"]
