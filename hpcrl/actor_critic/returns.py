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

from hpcrl.runtime.kernels import kernel

Floats = NDArray[np.floating]


@kernel
def vtrace(
    rewards: Floats,
    discounts: Floats,
    values: Floats,
    ratios: Floats,
    valid: NDArray[np.bool_],
    rho_cap: float,
    trace_cap: float,
) -> tuple[Floats, Floats]:
    """Return targets and advantages [T, B] (Espeholt et al. 2018, arXiv:1802.01561)."""
    targets, advantages = values.copy(), np.zeros_like(rewards)
    for t in range(len(rewards) - 1, -1, -1):
        for game in range(rewards.shape[1]):
            if valid[t, game]:
                rho, trace = min(ratios[t, game], rho_cap), min(ratios[t, game], trace_cap)
                error = rewards[t, game] + discounts[t, game] * values[t + 1, game] - values[t, game]
                later_errors = discounts[t, game] * (targets[t + 1, game] - values[t + 1, game])
                targets[t, game] += rho * error + trace * later_errors
                advantages[t, game] = rho * (error + later_errors)
    return targets[:-1], advantages


@kernel
def capped(
    rewards: Floats,
    discounts: Floats,
    values: Floats,
    ratios: Floats,
    valid: NDArray[np.bool_],
    ratio_cap: float,
) -> tuple[Floats, Floats]:
    """Return plain n-step targets, and advantages weighed by a capped ratio, as ELF does."""
    targets, advantages = values.copy(), np.zeros_like(rewards)
    for t in range(len(rewards) - 1, -1, -1):
        for game in range(rewards.shape[1]):
            if valid[t, game]:
                targets[t, game] = rewards[t, game] + discounts[t, game] * targets[t + 1, game]
                advantages[t, game] = min(ratios[t, game], ratio_cap) * (targets[t, game] - values[t, game])
    return targets[:-1], advantages
