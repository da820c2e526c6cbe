"""What the roles say to each other."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcrl.robot.networks import Weights


@dataclass(frozen=True)
class Transitions:
    """From a collector to the trainer: the next T steps of each of its E environments."""

    collector: int
    observations: NDArray[np.float32]  # [T, E, inputs]
    actions: NDArray[np.float32]  # [T, E, actions], in units where the bounds are -1 and 1.
    rewards: NDArray[np.float32]  # [T, E]
    next_observations: NDArray[np.float32]  # At an episode's end its final one, and not the next start.
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    ages: NDArray[np.int32]  # The steps of its episode before this one.
    achieved_goals: NDArray[np.float32]  # [T, E, size] after the step. The size is 0 without goals.


@dataclass(frozen=True)
class Orders:
    """From the trainer to all collectors."""

    weights: Weights | None  # None asks for uniform actions.
    steps: int | None = None  # Of each environment, before waiting for new orders. None sets no end.


@dataclass(frozen=True)
class Candidate:
    """From the trainer to the evaluator."""

    updates: int
    steps: int
    weights: Weights
    last: bool = False  # Training has stopped,
    finished: bool = False  # and its budget is the reason.
