"""Running statistics, against numpy's on all of the data at once."""

import numpy as np
import pytest

from hpcrl.rl.learning.moments import (
    DiscountedReturns,
    PretrainedScaling,
    RunningMeanStd,
    reward_scale,
    size_moments,
)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_merged_statistics_standardise_in_any_unit_and_ignore_what_is_constant(unit):
    data = (unit * np.random.default_rng(0).normal([5, 0, 7, 0], [1, 3, 0, 0], (1000, 4))).astype(np.float32)
    first, second = RunningMeanStd.empty(4), RunningMeanStd.empty(4)
    first.update(data[:300])
    second.update(data[300:])
    first.merge(second)
    shift, scale = first.shift_and_scale()
    standardised = (data - shift) * scale
    np.testing.assert_allclose(
        [standardised.mean(0), standardised.std(0)], [[0] * 4, [1, 1, 0, 0]], atol=1e-4
    )


def test_returns_run_across_rollouts_and_begin_again_with_each_episode():
    returns, ends = DiscountedReturns(1, 0.5), np.array([[False], [True], [False]])
    moments = returns.moments(np.array([[4.0], [-6], [8]]), ends) + returns.moments(np.zeros((3, 1)), ends)
    assert reward_scale(moments) == pytest.approx(1 / np.mean([4, 4, 8, 4, 2]))  # The last return is zero.
    assert reward_scale(np.zeros(2)) == 1


def test_pretrained_scaling_stands_except_for_inputs_that_it_would_hide():
    """They are: as before, a little shifted, constant before, and far beyond the clip."""
    pretrained, statistics = PretrainedScaling.of([0, 0, 1, 1], [1, 1, 0, 20]), RunningMeanStd.empty(4)
    data = np.random.default_rng(0).normal([0, 2, 3, 100], [1, 0.3, 2, 0.5], (2000, 4))
    statistics.update(data)
    pretrained.drop_far_inputs(statistics)
    shift, scale = pretrained.shift_and_scale(statistics)
    np.testing.assert_allclose(shift, [0, 0, *data.mean(0)[2:]], rtol=1e-5)
    np.testing.assert_allclose(scale, [1, 1, *1 / data.std(0)[2:]], rtol=1e-5)


@pytest.mark.parametrize(
    ("size", "count", "scale"), [(4, 500, 1), (1000, 500, 1e-3), (1e-3, 500, 1e3), (1000, 9, 1)]
)
def test_a_pretrained_reward_scale_stands_until_many_rewards_are_of_another_size(size, count, scale):
    moments = size_moments(np.full(count, size))
    assert PretrainedScaling.of([], [], 1).reward_scale(moments) == pytest.approx(scale)
