import numpy as np
import pytest
import scipy.stats

from hpcrl.rl.evaluation.statistics import UNBOUNDED
from hpcrl.tools.comparison import intervals
from hpcrl.tools.comparison.intervals import estimate_iqm, estimate_mean, performance_profile
from hpcrl.tools.comparison.pictures import confidence_band

SEEDS, SAMPLES = 10, 1000
EXPONENTIAL_IQM = scipy.stats.expon.expect(lb=-np.log(0.75), ub=-np.log(0.25), conditional=True)


def draw(kind, rng, tasks, seeds=SEEDS):
    """Return scores [tasks, seeds], their bounds, and the true mean and IQM."""
    if kind == "normal":
        return rng.normal(3, 2, (tasks, seeds)), UNBOUNDED, 3, 3
    if kind == "exponential":
        return rng.exponential(size=(tasks, seeds)), (0, np.inf), 1, EXPONENTIAL_IQM
    rate = rng.random()
    return 1.0 * (rng.random((tasks, seeds)) < rate), (0, 1), rate, np.clip(2 * rate - 0.5, 0, 1)


def students_width(scores):
    tasks, seeds = scores.shape
    error = np.sqrt(scores.var(1, ddof=1).sum() / seeds) / tasks
    return 2 * scipy.stats.t.ppf(0.975, tasks * (seeds - 1)) * error


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize(("kind", "least"), [("normal", 0.93), ("pass-or-fail", 0.93), ("exponential", 0.9)])
def test_intervals_cover_known_values_and_stay_within_bounds(kind, least, tasks, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)
    rng = np.random.default_rng(0)
    samples = [draw(kind, rng, tasks) for _ in range(SAMPLES)]
    scores, (bounds, *_), *truths = zip(*samples, strict=True)
    for estimate, truth in zip((estimate_mean, estimate_iqm), truths, strict=True):
        _, low, high = np.array([estimate(sample, bounds) for sample in scores]).T
        assert np.mean((low <= truth) & (truth <= high)) >= least
        assert bounds[0] <= low.min() and high.max() <= bounds[1]
        if kind == "normal":
            assert np.mean(high - low) <= 1.3 * np.mean([students_width(sample) for sample in scores])


def test_with_many_seeds_the_intervals_are_scipys():
    rng = np.random.default_rng(0)
    tasks = [rng.exponential(size=200), rng.normal(5, 1, size=300)]
    for ours, theirs in (
        (estimate_mean, lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2),
        (estimate_iqm, lambda a, b, axis: scipy.stats.trim_mean(np.concatenate([a, b], axis), 0.25, axis)),
    ):
        value, *ends = ours(tasks)
        expected = scipy.stats.bootstrap(tasks, theirs, method="percentile", rng=0).confidence_interval
        assert value == pytest.approx(theirs(*tasks, axis=0))
        assert ends == pytest.approx(expected, abs=0.04 * (expected.high - expected.low))


def test_seeds_that_all_reach_the_top_are_not_taken_for_certain():
    wilson = scipy.stats.binomtest(4, 4).proportion_ci(method="wilson")
    for estimate in estimate_mean, estimate_iqm:
        assert estimate([[500] * 4], (0, 500)) == pytest.approx((500, 500 * wilson.low, 500))


def test_a_profile_counts_the_runs_above_each_score_with_tasks_alike():
    shares, low, high = performance_profile([[0, 1], [0.2, 0.4, 0.6, 0.8]], np.array([-1, 0.3, 0.9, 1]))
    assert shares.tolist() == [1, 0.625, 0.25, 0] and (low <= shares).all() and (high >= shares).all()
    assert (low < high).all()


def test_a_profiles_band_covers_the_known_shares():
    rng, thresholds = np.random.default_rng(0), np.linspace(0.025, 0.975, 20)
    _, low, high = np.stack([performance_profile(rng.random((3, SEEDS)), thresholds) for _ in range(500)], 1)
    assert np.mean((low <= 1 - thresholds) & (1 - thresholds <= high)) >= 0.93


def test_a_band_is_where_all_curves_have_been_and_is_students_for_even_scores():
    curves = [np.array([[n, 10 + n], [0, (2 + n) * 10 / (10 - n)]]) for n in range(3)]
    x, low, middle, high = confidence_band(curves)
    assert (x[0], x[-1], middle[-1]) == (2, 10, pytest.approx(3))
    students = scipy.stats.ttest_1samp([2, 3, 4], 0).confidence_interval()
    assert (low[-1], high[-1]) == pytest.approx(students, rel=1e-4)
    assert low.min() < 0 == confidence_band(curves, (0, 10))[1].min()
