"""Value targets and advantages, for T steps of B environments.

rewards: [T, B].
discounts: [T, B], zero where the step terminated its episode.
values: [T + 1, B]; the last row is the bootstrap.
valid: [T, B], false for the step after an episode's end, which only resets the environment. Its state is the
    episode's last, and its target is that state's value, so a truncated episode bootstraps from there.
ratios: [T, B], the importance ratios: the learner's probability of the action over the actor's.

Each function returns the targets and the advantages, both [T, B].
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import kernel


class Trajectories(NamedTuple):
    rewards: Floats
    discounts: Floats
    values: Floats
    valid: NDArray[np.bool_]


def gae(steps: Trajectories, lam: float) -> tuple[Floats, Floats]:
    """Return generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438)."""
    ones = np.ones_like(steps.rewards)
    targets, _ = _traced(*steps, ones, ones * np.float32(lam))
    return targets, targets - steps.values[:-1]


def vtrace(steps: Trajectories, ratios: Floats, rho_cap: float, trace_cap: float) -> tuple[Floats, Floats]:
    """Return V-trace's (Espeholt et al. 2018, arXiv:1802.01561)."""
    rhos = np.minimum(ratios, rho_cap)
    targets, advantages = _traced(*steps, rhos, np.minimum(ratios, trace_cap))
    return targets, rhos * advantages


def capped(steps: Trajectories, ratios: Floats, cap: float) -> tuple[Floats, Floats]:
    """Return n-step targets, and advantages times a capped ratio (Tian et al. 2017, arXiv:1707.01067)."""
    ones = np.ones_like(ratios)
    targets, advantages = _traced(*steps, ones, ones)
    return targets, np.minimum(ratios, cap) * advantages


@kernel
def _traced(
    rewards: Floats, discounts: Floats, values: Floats, valid: NDArray[np.bool_], rhos: Floats, traces: Floats
) -> tuple[Floats, Floats]:
    """Return targets whose TD errors are weighted by `rhos`, and later ones also by the `traces` before them.

    The advantages are the reward and the next step's discounted target, less the value.
    """
    targets, advantages = values.copy(), np.zeros_like(rewards)
    for t in range(len(rewards) - 1, -1, -1):
        for env in range(rewards.shape[1]):
            if valid[t, env]:
                error = rewards[t, env] + discounts[t, env] * values[t + 1, env] - values[t, env]
                later_errors = discounts[t, env] * (targets[t + 1, env] - values[t + 1, env])
                targets[t, env] += rhos[t, env] * error + traces[t, env] * later_errors
                advantages[t, env] = error + later_errors
    return targets[:-1], advantages
