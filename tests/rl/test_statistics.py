import numpy as np
import pytest
from scipy import stats

from hpcrl.rl.evaluation.statistics import mean_interval, wilson_interval
from hpcrl.rl.learning.moments import RunningMeanStd


@pytest.mark.parametrize(("wins", "games"), [(350, 500), (0, 10), (40, 40)])
def test_wilson_interval_matches_scipy(wins, games):
    expected = stats.binomtest(wins, games).proportion_ci(method="wilson")
    assert wilson_interval(wins, games) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("count", [3, 10, 200])
def test_the_interval_of_symmetric_scores_is_students(count):
    scores = stats.norm.ppf(np.linspace(0.01, 0.99, count)).tolist()
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert mean_interval(scores) == pytest.approx(tuple(expected), rel=1e-4)


def coverage(samples, truth, *bounds):
    low, high = np.array([mean_interval(sample, *bounds) for sample in samples]).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("count", [10, 30])
def test_intervals_cover_known_means(count):
    rng, shape = np.random.default_rng(count), (2000, count)
    assert coverage(rng.normal(3, 2, shape), 3) >= 0.93
    assert coverage(rng.exponential(2, shape), 2) >= 0.90
    rates = rng.random(shape[0])
    passes = rng.random(shape) < rates[:, None]
    for failed, passed in (0, 1), (-1, 1):
        assert coverage(np.where(passes, passed, failed), failed + rates * (passed - failed)) >= 0.93
    assert coverage(np.where(passes, 100, 20), 20 + 80 * rates, (0, 100)) >= 0.93


@pytest.mark.parametrize("count", [10, 30])
def test_intervals_of_normal_scores_are_little_wider_than_students(count):
    samples = np.random.default_rng(0).normal(size=(500, count))
    students = 2 * stats.t.ppf(0.975, count - 1) * stats.sem(samples, axis=1)
    assert max(np.ptp([mean_interval(sample) for sample in samples], axis=1) / students) <= 1.3


def test_an_interval_keeps_to_bounds_and_counts_repeats_once():
    assert mean_interval([0] * 9 + [950])[0] == 0
    assert mean_interval([10, 400, 500], (0, 500)) == (0, 500)
    assert mean_interval([7.0] * 30, independent=1) == (None, None)
    low, high = mean_interval([500.0] * 30)
    assert 400 < low < high == pytest.approx(500)
    assert np.ptp(mean_interval([1, 2, 4] * 10, independent=3)) > 4 * np.ptp(mean_interval([1, 2, 4] * 10))


def test_merged_statistics_standardise_the_whole_batch():
    batch = np.random.default_rng(0).normal([5, -300], [0.1, 40], size=(100, 2))
    first, second = RunningMeanStd.empty(2), RunningMeanStd.empty(2)
    first.update(batch[:30])
    second.update(batch[30:])
    first.merge(second)
    shift, scale = first.shift_and_scale(min_variance=1e-8)
    np.testing.assert_allclose((batch - shift) * scale, stats.zscore(batch), atol=1e-4)
