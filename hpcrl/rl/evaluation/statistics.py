"""Intervals for scores."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bounds = tuple[float, float]

Z_95 = 1.959964
UNBOUNDED = -math.inf, math.inf
LONGEST_TAIL = 0.5  # Of Student's half width. A few scores say little about their skew.
MANY_SCORES = 10  # The mean of their distribution hardly ever lies outside the range of so many.


def standard_error(scores: ArrayLike, independent: int | None = None) -> float | None:
    """Return the standard error of the mean, or None without two independent scores."""
    count = np.size(scores) if independent is None else independent
    return float(np.std(np.asarray(scores), ddof=1)) / math.sqrt(count) if count > 1 else None


def mean_interval(
    scores: Sequence[float], bounds: Bounds = UNBOUNDED, *, independent: int | None = None
) -> tuple[float, float] | tuple[None, None]:
    """Return the 95% interval of the scores' mean, or (None, None) without two independent ones.

    It is Student's, made longer on the side of a long tail (Johnson 1978). Scores with one or two values may
    be passes and failures, so it also spans Wilson's interval for those.

    bounds: what no score can lie outside.
    independent: how many of the scores are not repeats of others; by default, all.
    """
    count = len(scores) if independent is None else independent
    if count < 2:
        return None, None
    values = np.sort(np.asarray(scores, np.float64))  # So that their order cannot show.
    mean, lowest, highest = statistics.fmean(values), float(values[0]), float(values[-1])
    if bounds[0] >= bounds[1]:
        bounds = UNBOUNDED
    if lowest == highest:  # The other outcome has not been seen. It is taken to be a bound, or else 0 or 1.
        others = [bound for bound in bounds if math.isfinite(bound) and bound != mean] or [0 if mean else 1]
        unseen = wilson_interval(0, count)[1]
        ends = [mean + unseen * (other - mean) for other in others]
        low, high = min(ends), max(ends)
    elif np.isin(values, (0, 1)).all():
        low, high = wilson_interval(mean * count, count)
    else:
        low, high = _student_with_skew(values, count)
        if np.isin(values, (lowest, highest)).all():
            passes = (mean - lowest) / (highest - lowest) * count
            least, most = (lowest + (highest - lowest) * share for share in wilson_interval(passes, count))
            low, high = min(low, least), max(high, most)
        if count >= MANY_SCORES:
            low, high = max(low, lowest), min(high, highest)
    return min(max(low, bounds[0]), mean), max(min(high, bounds[1]), mean)


def _student_with_skew(values: NDArray[np.float64], count: int) -> tuple[float, float]:
    mean, deviation, quantile = float(values.mean()), float(values.std(ddof=1)), t_quantile(count - 1)
    skew = float(np.mean(((values - mean) / values.std()) ** 3))
    tail = min(abs(skew) * (2 * quantile**2 + 1) / (6 * math.sqrt(count)), LONGEST_TAIL * quantile)
    error = deviation / math.sqrt(count)
    below, above = (quantile, quantile + tail) if skew > 0 else (quantile + tail, quantile)
    return mean - below * error, mean + above * error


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
