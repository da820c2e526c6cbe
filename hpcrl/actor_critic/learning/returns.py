"""Off-policy value targets and advantages, for T steps of B environments.

rewards: [T, B].
discounts: [T, B], zero where the step terminated its episode.
values: [T + 1, B]; the last row is the bootstrap.
ratios: [T, B], the importance ratios: the learner's probability of the action over the actor's.
valid: [T, B], false for the step after an episode's end, which only resets the environment. Its state is the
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
    """Return V-trace's targets and advantages [T, B] (Espeholt et al. 2018, arXiv:1802.01561)."""
    targets, advantages = values.copy(), np.zeros_like(rewards)
    for t in range(len(rewards) - 1, -1, -1):
        for env in range(rewards.shape[1]):
            if valid[t, env]:
                rho, trace = min(ratios[t, env], rho_cap), min(ratios[t, env], trace_cap)
                error = rewards[t, env] + discounts[t, env] * values[t + 1, env] - values[t, env]
                later_errors = discounts[t, env] * (targets[t + 1, env] - values[t + 1, env])
                targets[t, env] += rho * error + trace * later_errors
                advantages[t, env] = rho * (error + later_errors)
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
    """Return n-step targets [T, B], and advantages [T, B] weighted by a capped ratio, as ELF does."""
    targets, advantages = values.copy(), np.zeros_like(rewards)
    for t in range(len(rewards) - 1, -1, -1):
        for env in range(rewards.shape[1]):
            if valid[t, env]:
                targets[t, env] = rewards[t, env] + discounts[t, env] * targets[t + 1, env]
                advantages[t, env] = min(ratios[t, env], ratio_cap) * (targets[t, env] - values[t, env])
    return targets[:-1], advantages
