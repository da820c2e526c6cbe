"""PPO's advantages and loss (Schulman et al. 2017, arXiv:1707.06347), for any kind of action.

`xp` is numpy or torch: the code uses only what the two spell alike.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = Any  # Of numpy or of torch.


class Objective(NamedTuple):
    """One number for each of N steps."""

    values: Array  # To be maximised.
    gradients: Array  # By the log probabilities.
    is_clipped: Array


def gae(
    rewards: NDArray[np.floating],
    values: NDArray[np.floating],
    next_values: NDArray[np.floating],
    terminated: NDArray[np.bool_],
    truncated: NDArray[np.bool_],
    *,
    discount: float,
    lam: float,
) -> NDArray[np.floating]:
    """Return generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438). All are [T, B].

    `next_values` are of the true next observations, so a time limit bootstraps from its final one.
    """
    advantages = rewards + np.where(terminated, 0, discount * next_values) - values
    decay = np.where(terminated | truncated, 0, discount * lam)
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


def standardised(xp: Any, advantages: Array) -> Array:
    """Return advantages [N] with mean 0 and deviation 1. Fewer than two stay as they are."""
    count = len(advantages)
    if count < 2:
        return advantages
    centred = advantages - advantages.sum() / count
    return centred / (xp.sqrt((centred * centred).sum() / (count - 1)) + 1e-8)


def clipped_objective(xp: Any, log_ratios: Array, advantages: Array, clip: float) -> Objective:
    """Return the clipped surrogate. `log_ratios` [N] are new log probabilities less the old ones."""
    ratios = xp.exp(log_ratios)
    unclipped, clipped = advantages * ratios, advantages * ratios.clip(1 - clip, 1 + clip)
    is_clipped = unclipped > clipped
    return Objective(xp.minimum(unclipped, clipped), xp.where(is_clipped, 0, unclipped), is_clipped)
