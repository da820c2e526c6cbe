"""Intervals for scores."""

import math

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959964


def standard_error(scores: ArrayLike) -> float | None:
    """Return the standard error of the mean, or None for a single score."""
    count = np.size(scores)
    return float(np.std(np.asarray(scores), ddof=1)) / math.sqrt(count) if count > 1 else None


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """Return the 95% score interval of a proportion (Wilson 1927)."""
    share, spread = successes / trials, Z_95**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def elo(score: float) -> float:
    """Return the difference in rating at which this mean score is expected."""
    return math.copysign(math.inf, score - 0.5) if score in (0, 1) else 400 * math.log10(score / (1 - score))
