"""What the roles say to each other, and which update each rollout is for.

That is fixed in advance, and an actor starts a rollout only with weights that are at most `actor.max_lag`
updates older than it. So the lag and the memory are bounded, and no experience is thrown away.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rollout:
    """From an actor to its trainer: T steps of its B games."""

    number: int  # Its place among all the rollouts that the trainer is sent.
    version: int  # Of the weights that played it.
    observations: NDArray[Any]  # [T + 1, B, ...]; the last row opens the next rollout.
    actions: NDArray[np.int64]  # [T, B], like the rest.
    behaviour: NDArray[np.float32]
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    valid: NDArray[np.bool_]


@dataclass(frozen=True)
class Policy:
    """From a trainer to actors."""

    version: int  # The updates that made it.
    weights: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Candidate:
    """From the first trainer to the evaluator."""

    version: int
    steps: int
    weights: dict[str, NDArray[Any]]
    last: bool = False  # Training has stopped,
    finished: bool = False  # and its budget is the reason.


@dataclass(frozen=True)
class Teams:
    """Actors are dealt out to the trainers, and a trainer takes rollouts from its own in turn."""

    trainers: int
    actors: int
    rollouts: int | None  # In a trainer's batch; None is one from each of its actors.

    def trainer_of(self, actor: int) -> int:
        return actor % self.trainers

    def actors_of(self, trainer: int) -> range:
        return range(trainer, self.actors, self.trainers)

    def batch_of(self, trainer: int) -> int:
        """Return how many rollouts make an update. Update u takes the numbers from u times that."""
        return self.rollouts or len(self.actors_of(trainer))

    def share_of(self, trainer: int) -> float:
        return self.batch_of(trainer) / sum(map(self.batch_of, range(self.trainers)))

    def first_number(self, actor: int, update: int) -> int:
        """Return the number of an actor's first rollout in an attempt that starts at `update`."""
        return update * self.batch_of(self.trainer_of(actor)) + actor // self.trainers
