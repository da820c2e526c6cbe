"""The mathematics of NCNES (Yang et al. 2021, "Parallel exploration via negatively correlated search").

There are P search processes, each a diagonal Gaussian over N parameters that draws K samples. Every formula
treats the coordinates separately, so any slice of them can be updated alone.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpcrl.ncnes.config import PARAMETER_LIMIT, EvolutionSettings
from hpcrl.ncnes.networks.architecture import Array

DEVIATION_LIMITS = 1e-8, 1e8
SAFE_DIVERSITY = 0.01  # Shrinking a deviation also adds distance, and above this weight that wins.


@dataclass(frozen=True)
class Rates:
    mean: float
    deviation: float
    diversity: float


def decay(progress: float) -> float:
    """Return a factor that falls from 1 to 0, slowly at first, as progress goes from 0 to 1."""
    return (math.e - math.exp(progress)) / (math.e - 1)


def scheduled_rates(settings: EvolutionSettings, progress: float) -> Rates:
    factor = decay(progress) if settings.decay else 1.0
    return Rates(settings.mean_rate * factor, settings.deviation_rate * factor, settings.diversity * factor)


def scheduled_repeats(settings: EvolutionSettings, progress: float) -> int:
    return max(1, math.ceil(settings.repeats * progress)) if settings.grow_repeats else settings.repeats


def sample(mean: Array, deviation: Array, noise: Array) -> Array:
    return np.clip(mean + deviation * noise, -PARAMETER_LIMIT, PARAMETER_LIMIT)


def utilities(fitness: Array) -> Array:
    """Return weights [K] that sum to zero, from the ranks of one process's fitness [K]. Ties share."""
    count = len(fitness)
    weights = np.maximum(0, math.log(count / 2 + 1) - np.log(np.arange(1, count + 1)))
    _, level, tied = np.unique(-fitness, return_inverse=True, return_counts=True)
    shares = np.add.reduceat(weights, tied.cumsum() - tied)
    return (shares / shares.sum() / tied - 1 / count)[level]


def total_distance(mean: Array, deviation: Array) -> float:
    """Return the Bhattacharyya distance, summed over all pairs of processes and all coordinates [P, N]."""
    total = 0.0
    for i in range(1, len(mean)):
        precision = 2 / (deviation[i] ** 2 + deviation[:i] ** 2)
        apart = precision * (mean[i] - mean[:i]) ** 2 / 8
        total += float((apart - np.log(precision * deviation[i] * deviation[:i]) / 2).sum(dtype=np.float64))
    return total


def diversity_gradients(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Return the gradients [P, N] of each process's distance to the others, by its mean and its variance."""
    mean_grad, variance_grad = np.zeros_like(mean), np.zeros_like(mean)
    own_precision = 1 / variance
    for other_mean, other_variance in zip(mean, variance, strict=True):  # A process's own terms are zero.
        precision = 2 / (variance + other_variance)
        scaled_offset = precision * (mean - other_mean)
        mean_grad += scaled_offset
        variance_grad += precision - own_precision - scaled_offset**2 / 4
    return mean_grad / 4, variance_grad / 4


def recommended_update(
    mean: Array, deviation: Array, noise: Iterable[Array], utility: Array, rates: Rates
) -> tuple[Array, Array]:
    """Return the new means and deviations [P, N]: a natural gradient step, with the exact Fisher terms.

    noise: for each process in turn, the standard normal draws [K, N] that its samples were made from.
    utility: [P, K].
    """
    variance = deviation**2
    mean_grad, variance_grad = diversity_gradients(mean, variance)
    mean_step = rates.diversity * variance * mean_grad
    log_step = 2 * rates.diversity * variance * variance_grad
    for i, draws in enumerate(noise):
        mean_step[i] += deviation[i] * _weighted_sum(utility[i], draws)
        log_step[i] += _weighted_sum(utility[i], draws**2 - 1)
    growth = np.exp(np.clip(rates.deviation / 2 * log_step, -1, 1))
    return _within_limits(mean + rates.mean * mean_step, deviation * growth)


def reference_update(
    mean: Array, deviation: Array, noise: Iterable[Array], utility: Array, rates: Rates
) -> tuple[Array, Array]:
    """As `recommended_update`, by the formulas of the authors' code.

    They take the deviation for a variance, and estimate the Fisher terms from the samples.
    """
    mean_grad, variance_grad = diversity_gradients(mean, deviation)
    mean_step, deviation_step = rates.diversity * mean_grad, rates.diversity * variance_grad
    for i, draws in enumerate(noise):
        offsets = (sample(mean[i], deviation[i], draws) - mean[i]) / deviation[i]
        squares = np.clip(offsets**2, 1e-4, 1e3)
        excess = squares - 1 / deviation[i]
        mean_step[i] += _weighted_sum(utility[i], offsets) / len(draws)
        mean_step[i] /= squares.mean(axis=0)
        deviation_step[i] += _weighted_sum(utility[i], excess) / len(draws) / 2
        deviation_step[i] /= np.clip(excess**2, 1e-4, 1e3).mean(axis=0) / 4
    return _within_limits(mean + rates.mean * mean_step, deviation + rates.deviation * deviation_step)


UPDATES = {"recommended": recommended_update, "reference": reference_update}


def _weighted_sum(weights: Array, rows: Array) -> Array:
    """Return weights @ rows, added in sample order: BLAS would round differently on each processor."""
    return (weights.astype(rows.dtype)[:, None] * rows).sum(axis=0)


def _within_limits(mean: Array, deviation: Array) -> tuple[Array, Array]:
    return np.clip(mean, -PARAMETER_LIMIT, PARAMETER_LIMIT), np.clip(deviation, *DEVIATION_LIMITS)
