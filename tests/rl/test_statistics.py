import numpy as np
import pytest
from scipy import stats

from hpcrl.rl.learning.normalisation import RunningMeanStd
from hpcrl.rl.statistics import t_interval, wilson_interval


@pytest.mark.parametrize(("wins", "games"), [(350, 500), (0, 10), (40, 40)])
def test_wilson_interval_matches_scipy(wins, games):
    expected = stats.binomtest(wins, games).proportion_ci(method="wilson")
    assert wilson_interval(wins, games) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("count", [2, 3, 10, 200])
def test_t_interval_matches_scipy(count):
    scores = np.random.default_rng(count).normal(size=count).tolist()
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert t_interval(scores) == pytest.approx(tuple(expected), rel=1e-4)


def test_merged_statistics_standardise_the_whole_batch():
    batch = np.random.default_rng(0).normal([5, -300], [0.1, 40], size=(100, 2))
    first, second = RunningMeanStd.empty(2), RunningMeanStd.empty(2)
    first.update(batch[:30])
    second.update(batch[30:])
    first.merge(second)
    shift, scale = first.shift_and_scale(min_variance=1e-8)
    np.testing.assert_allclose((batch - shift) * scale, stats.zscore(batch), atol=1e-4)
