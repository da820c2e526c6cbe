import numpy as np
import pytest

from hpcrl.alphazero import config, gate


def promotion_chance(win, lose, settings, test=gate.verdict):
    """Follow every course that the test can take, for openings won and lost with these chances."""
    chances, promoted = np.ones((1, 1)), 0.0  # By openings won and lost.
    for played in range(1, settings.max_pairs + 1):
        before = np.pad(chances, (0, 1))
        chances = (1 - win - lose) * before + win * np.roll(before, 1, 0) + lose * np.roll(before, 1, 1)
        for case in np.argwhere(chances > 1e-9).tolist() if played % settings.pairs == 0 else ():
            if (verdict := test(*case, played, settings)) is not None:
                promoted += verdict * chances[tuple(case)]
                chances[tuple(case)] = 0
    assert chances.sum() < 1e-4
    return promoted


@pytest.mark.parametrize(
    ("settings", "stronger"),  # Winning 65% of games is 108 Elo, and 56.5% is 45.
    [({"pairs": 1, "max_pairs": 96}, 0.65), ({"max_pairs": 96}, 0.65), ({}, 0.565)],
)
def test_the_gate_rarely_passes_an_equal_network_and_usually_a_stronger_one(settings, stronger):
    settings = config.Gate(**settings)
    assert all(promotion_chance(decided / 2, decided / 2, settings) <= 0.05 for decided in (0.2, 0.5, 1.0))
    assert promotion_chance(stronger**2, (1 - stronger) ** 2, settings) > 0.8


def test_the_gate_rarely_calls_an_equal_network_weaker_and_usually_a_weaker_one():
    settings = config.Gate()
    assert all(promotion_chance(share, share, settings, gate.is_weaker) <= 0.01 for share in (0.1, 0.25, 0.5))
    assert promotion_chance(0.435**2, 0.565**2, settings, gate.is_weaker) > 0.7


def takeover_share(leads, trials=300):
    """Return how often a larger network takes over, if it has these Elo in its matches of 128 openings."""
    rng, settings, passed = np.random.default_rng(0), config.Gate(), 0
    for _ in range(trials):
        matches = []
        for lead in leads:
            win = 1 / (1 + 10 ** (-lead / 400))
            won, lost, _ = rng.multinomial(128, [win**2, (1 - win) ** 2, 2 * win * (1 - win)])
            matches.append(gate.Openings(won, lost, 128))
            if gate.has_taken_over(matches, settings):
                passed += 1
                break
    return passed / trials


def test_a_larger_network_takes_over_if_it_is_stronger_and_not_by_playing_often():
    assert takeover_share([-20] * 30) < 0.01 and takeover_share([0] * 30) < 0.05
    assert takeover_share([45] * 4) > 0.8 and takeover_share([20] * 30) > 0.9
    assert takeover_share([-40] * 4 + [45] * 8) > 0.8  # Its first losses are not held against it.
