"""Value targets and advantages for rollouts that an older policy played. Arrays in, arrays out.

rewards: [T, B].
discounts: [T, B], zero where the step terminated its episode.
values: [T + 1, B]; the last row is the bootstrap.
ratios: [T, B], the learner's probability of the action over the actor's.
valid: [T, B], false for the step after an episode's end, which only resets the game. Its state is the
    episode's last, and its target is that state's value, so a truncated episode bootstraps from there.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def vtrace(
    rewards: Floats,
    discounts: Floats,
    values: Floats,
    ratios: Floats,
    valid: NDArray[np.bool_],
    *,
    rho_cap: float = 1.0,
    trace_cap: float = 1.0,
) -> tuple[Floats, Floats]:
    """Return targets and advantages [T, B] (Espeholt et al. 2018, arXiv:1802.01561)."""
    rhos = np.minimum(ratios, rho_cap) * valid
    carried = discounts * np.minimum(ratios, trace_cap) * valid
    corrections = np.zeros_like(values)
    corrections[:-1] = rhos * (rewards + discounts * values[1:] - values[:-1])
    for t in reversed(range(len(rewards))):
        corrections[t] += carried[t] * corrections[t + 1]
    targets = values + corrections
    return targets[:-1], rhos * (rewards + discounts * targets[1:] - values[:-1])


def capped(
    rewards: Floats,
    discounts: Floats,
    values: Floats,
    ratios: Floats,
    valid: NDArray[np.bool_],
    *,
    ratio_cap: float = 10.0,
) -> tuple[Floats, Floats]:
    """Return plain n-step targets, and advantages weighed by a capped ratio, as ELF does."""
    targets = values.copy()
    for t in reversed(range(len(rewards))):
        targets[t] = np.where(valid[t], rewards[t] + discounts[t] * targets[t + 1], values[t])
    return targets[:-1], np.minimum(ratios, ratio_cap) * (targets - values)[:-1]
