"""Running statistics, against numpy's on all of the data at once."""

import numpy as np
import pytest

from hpcrl.rl.learning.normalisation import DiscountedReturns, RunningMeanStd, reward_scale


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
