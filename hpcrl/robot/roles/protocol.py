"""The messages between SAC's trainer and its collectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats, Weights


@dataclass(frozen=True)
class Transitions:
    """From a collector to the trainer: the next T steps of each of its E environments."""

    collector: int
    observations: NDArray[Any]  # [T, E, ...], as `Spaces.encode` gives them
    actions: Floats  # [T, E, actions], in units where the bounds are -1 and 1
    rewards: Floats  # [T, E], like the flags and the ages
    next_observations: NDArray[Any]  # Where an episode ended, its last observation.
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    ages: NDArray[np.int32]  # The steps of its episode before this one.
    achieved_goals: Floats | None = None  # [T, E, size] after the step, in a task with goals.
    desired_goals: Floats | None = None  # Like those, where only a camera shows them.
    previous_goals: Floats | None = None  # And there, those achieved before the step.


@dataclass(frozen=True)
class PolicyUpdate:
    """From the trainer to all collectors."""

    weights: Weights | None  # None asks for uniform actions.
