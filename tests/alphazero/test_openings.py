import numpy as np
import pytest

from hpcrl.alphazero.openings import balanced_openings
from hpcrl.rl.inference import Future


class OneMoveGame:
    """An opening is one random move. The game is its own encoding and network, with a value for each move."""

    def __init__(self, *values):
        self.encoding, self.values = self, np.array(values, np.float32)

    def candidate_opening(self, rng):
        return [int(len(self.values) * rng.random())]

    def inputs(self, openings):
        return np.ravel(openings)

    def submit(self, moves):
        return Future((None, self.values[moves]))


def test_openings_come_as_often_as_rejection_sampling_would_keep_them():
    game = OneMoveGame(0, 0.3, -0.5, 1)
    openings = balanced_openings(game, game, 4000, np.random.default_rng(0))
    chances = np.array([1, 0.91**4, 0.75**4, 0])
    assert np.bincount(np.ravel(openings), minlength=4) / 4000 == pytest.approx(
        chances / chances.sum(), abs=0.03
    )


@pytest.mark.parametrize("value", [1, np.nan])
def test_a_network_that_finds_nothing_balanced_still_gets_openings(value):
    game = OneMoveGame(value, -value)
    assert len(balanced_openings(game, game, 21, np.random.default_rng(0))) == 21
