"""Intervals for scores."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959964


def standard_error(scores: ArrayLike) -> float | None:
    """Return the standard error of the mean, or None for a single score."""
    count = np.size(scores)
    return float(np.std(np.asarray(scores), ddof=1)) / math.sqrt(count) if count > 1 else None


def normal_interval(scores: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the 95% interval of the mean of many scores, or (None, None) for a single one."""
    mean, error = statistics.fmean(scores), standard_error(scores)
    return (None, None) if error is None else (mean - Z_95 * error, mean + Z_95 * error)


def t_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval of the mean of two or more scores, by Student's t."""
    mean, error = float(np.mean(scores)), standard_error(scores)
    assert error is not None
    half = t_quantile(len(scores) - 1) * error
    return mean - half, mean + half


@functools.cache
def t_quantile(degrees: int) -> float:
    """Return the 97.5% point of Student's t. With t = sqrt(n) tan(a), a's density is cos(a) ** (n - 1)."""
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """Return the 95% score interval of a proportion (Wilson 1927)."""
    share, spread = successes / trials, Z_95**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def elo(score: float) -> float:
    """Return the difference in rating at which this mean score is expected."""
    return math.copysign(math.inf, score - 0.5) if score in (0, 1) else 400 * math.log10(score / (1 - score))
