"""Means and interquartile means of runs' scores, with intervals (Agarwal et al. 2021, arXiv:2108.13264)."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcrl.rl.evaluation.statistics import (
    MANY_SCORES,
    UNBOUNDED,
    Z_95,
    Bounds,
    mean_interval,
    t_quantile,
    wilson_interval,
)

RESAMPLES = 4000

Scores = NDArray[np.float64]


class Estimate(NamedTuple):
    value: float
    low: float | None  # Of its 95% interval, which needs two runs of each task.
    high: float | None


def estimate_mean(tasks: Sequence[ArrayLike], bounds: Bounds = UNBOUNDED) -> Estimate:
    """Return the mean of the tasks' means. For one task, its interval is `mean_interval`."""
    scores = _sorted(tasks)
    means = np.array([task.mean() for task in scores])
    if min(map(len, scores)) < 2:
        return Estimate(float(means.mean()), None, None)
    ends = np.array([mean_interval(task.tolist(), bounds) for task in scores], np.float64)
    below, above = np.linalg.norm(ends - means[:, None], axis=0) / len(scores)  # The errors add as squares.
    mean = float(means.mean())
    low, high = mean - below, mean + above
    if all(np.isin(task, (0, 1)).all() for task in scores):  # That is too short where passes are rare.
        least, most = _interval_of_share(mean, scores)
        low, high = min(low, least), max(high, most)
    return Estimate(mean, max(float(low), bounds[0]), min(float(high), bounds[1]))


def interquartile_mean(tasks: Sequence[Scores]) -> Scores:
    """Return the mean of all runs but the lowest quarter and the highest, each rounded down.

    tasks: each one's scores [..., runs].
    """
    scores = np.sort(np.concatenate(tasks, -1), -1)
    cut = scores.shape[-1] // 4
    return scores[..., cut : scores.shape[-1] - cut].mean(-1)


def estimate_iqm(tasks: Sequence[ArrayLike], bounds: Bounds = UNBOUNDED) -> Estimate:
    """Return the interquartile mean with its interval by the bootstrap, which resamples each task's runs.

    With few runs the percentiles are far too close. So they are moved out by the ratio of Student's interval
    to the plain bootstrap's.
    """
    scores = _sorted(tasks)
    value, runs = float(interquartile_mean(scores)), min(map(len, scores))
    if runs < 2:
        return Estimate(value, None, None)
    rng = np.random.default_rng(0)
    resampled = interquartile_mean([rng.choice(task, (RESAMPLES, len(task))) for task in scores])
    widening = t_quantile(runs - 1) / Z_95 * math.sqrt(runs / (runs - 1))
    below, above = np.percentile(resampled, [2.5, 97.5]) - value
    least = Z_95 * resampled.std()
    low, high = value + widening * min(below, -least), value + widening * max(above, least)
    everyones = np.concatenate(scores)
    lowest, highest = float(everyones.min()), float(everyones.max())
    if all(np.ptp(task) == 0 for task in scores):  # The bootstrap would claim certainty.
        mean, mean_low, mean_high = np.array(estimate_mean(scores, bounds), np.float64)
        low, high = value + mean_low - mean, value + mean_high - mean
    elif runs >= MANY_SCORES:
        low, high = max(low, lowest), min(high, highest)
    return Estimate(value, max(float(low), bounds[0]), min(float(high), bounds[1]))


def performance_profile(tasks: Sequence[ArrayLike], thresholds: Scores) -> Scores:
    """Return the share of runs above each threshold, and the ends of its interval: [3, thresholds]."""
    scores = _sorted(tasks)
    shares = np.mean([(task[:, None] > thresholds).mean(0) for task in scores], 0)
    low, high = np.array([_interval_of_share(share, scores) for share in shares]).T
    return np.array([shares, np.minimum(low, shares), np.maximum(high, shares)])


def _interval_of_share(share: float, tasks: Sequence[Scores]) -> Bounds:
    """Return Wilson's interval for the mean of the tasks' shares. Unequal tasks count as fewer runs."""
    runs = math.floor(len(tasks) * statistics.harmonic_mean(list(map(len, tasks))))
    return wilson_interval(share * runs, runs)


def _sorted(tasks: Sequence[ArrayLike]) -> list[Scores]:
    return [np.sort(np.asarray(task, np.float64)) for task in tasks]  # So that their order cannot show.
