"""Means and interquartile means of runs' scores, with intervals (Agarwal et al. 2021, arXiv:2108.13264)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcrl.rl.statistics import Z_95, t_quantile

RESAMPLES = 4000

Scores = NDArray[np.float64]
Statistic = Callable[[Sequence[Scores]], Scores]  # From each task's scores [..., runs] to [...].


class Estimate(NamedTuple):
    value: float
    low: float | None  # Of its 95% interval, which needs two runs of each task.
    high: float | None


def mean(tasks: Sequence[Scores]) -> Scores:
    return np.mean([scores.mean(-1) for scores in tasks], 0)


def interquartile_mean(tasks: Sequence[Scores]) -> Scores:
    """Return the mean of all runs but the lowest quarter and the highest, each rounded down."""
    scores = np.sort(np.concatenate(tasks, -1), -1)
    cut = scores.shape[-1] // 4
    return scores[..., cut : scores.shape[-1] - cut].mean(-1)


def estimate(statistic: Statistic, tasks: Sequence[ArrayLike]) -> Estimate:
    """Return a statistic with its interval by the stratified bootstrap, which resamples each task's runs.

    With few runs the percentiles are far too close. So they are moved out by the ratio of Student's interval
    to the plain bootstrap's, and the interval is never narrower than Student's.
    """
    scores = [np.sort(np.asarray(task, np.float64)) for task in tasks]  # So that their order cannot show.
    value, runs = float(statistic(scores)), min(map(len, scores))
    if runs < 2:
        return Estimate(value, None, None)
    resampled = statistic(_resampled(scores))
    widening = t_quantile(runs - 1) / Z_95 * math.sqrt(runs / (runs - 1))
    low, high = np.percentile(resampled, [2.5, 97.5]) - value
    least = Z_95 * resampled.std()
    return Estimate(value, value + widening * min(low, -least), value + widening * max(high, least))


def performance_profile(tasks: Sequence[ArrayLike], thresholds: Scores) -> Scores:
    """Return the share of runs above each threshold, and its percentile band: [3, thresholds]."""
    scores = [np.asarray(task, np.float64) for task in tasks]

    def shares(samples: Sequence[Scores]) -> Scores:
        return np.array([mean([sample > threshold for sample in samples]) for threshold in thresholds])

    return np.vstack([shares(scores), np.percentile(shares(_resampled(scores)), [2.5, 97.5], axis=1)])


def _resampled(tasks: Sequence[Scores]) -> list[Scores]:
    rng = np.random.default_rng(0)
    return [rng.choice(scores, (RESAMPLES, len(scores))) for scores in tasks]
