"""What the learner gives a network to minimise, whichever way the gradient is then worked out.

The loss of every built-in method but `pqn` is a weighted sum over steps of

    -min(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)
    - entropy_weight * entropy + value_weight * (value - target) ** 2

where the ratio is the action's probability over its old one. A method that takes one step on each batch has
the plain policy gradient's -advantage * log_prob as its first term, and Huber's loss as its last.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.masks import Masks
from hpcrl.nn.arrays import Floats, Weights
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Loop

TERMS = "policy_loss", "entropy", "value_loss", "clipped_share"
Q_TERMS = "advantage_loss", "value_loss", "q_value"
# The rows of the `targets` [4, steps] that a minibatch comes with.
OLD_LOG_PROB, ADVANTAGE, VALUE_TARGET, WEIGHT = range(4)


class Objective(NamedTuple):
    clip: float
    entropy_weight: float
    value_weight: float
    is_one_step: bool


class Experience(NamedTuple):
    """T consecutive steps of each of B environments."""

    observations: NDArray[Any]  # [T + 1, B, ...]. The last row is only bootstrapped from.
    actions: Floats  # [T, B, components]
    valid: NDArray[np.bool_]  # [T, B], false where the step only reset its environment.
    masks: Masks | None  # [T, B, entries]
    memory: Floats | None  # [B, width] before the first step
    frames: NDArray[Any] | None = None  # As in a `Rollout`.


class Optimised(Protocol):
    """A network in training, with its gradient and its optimiser."""

    normalisation: Weights  # The trainer changes it in place, between two batches.

    def evaluate(self, experience: Experience, *, for_one_step: bool) -> tuple[Floats, Floats]:
        """Take a batch, and return its actions' log probabilities [T, B] and the values [T + 1, B].

        for_one_step: a single `add_gradient` of all steps follows, which may use the same forward pass.
        """

    def add_gradient(self, chosen: NDArray[np.int64] | None, targets: Floats) -> list[float]:
        """Add the gradient of a minibatch, and return the weighted means of the TERMS.

        chosen: numbers among the T * B steps, or with a memory among the environments. None is all.
        """

    def set_entropy_weight(self, weight: float) -> None: ...

    def sum_gradients(self, group: Group) -> Loop: ...

    def step(self, rate: float, max_norm: float | None) -> float:
        """Apply the gradient, clear it, and return its norm."""

    def average(self, group: Group, *, with_parameters: bool) -> Loop:
        """Give all trainers the mean of their running statistics, such as a batch norm's."""

    def arrays(self) -> Weights:
        """Return the model's arrays. They may be views, which the next update changes."""

    def load(self, arrays: Weights) -> None: ...

    def state(self) -> Tree: ...

    def restore(self, state: Mapping[str, Any]) -> None: ...
