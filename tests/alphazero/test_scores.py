"""The intervals of matches, against known means."""

from types import SimpleNamespace

import numpy as np
import pytest

from hpcrl.alphazero.commands.ladder import Rung, with_handicaps
from hpcrl.alphazero.commands.results import rating_of
from hpcrl.alphazero.scores import Results, mean_score, performance
from hpcrl.rl.evaluation.statistics import wilson_interval

# The chances of each result of an opening's two games.
PAIRS = (1, 1), (1, 0), (1, -1), (0, 0), (-1, 0), (-1, -1)
KINDS = {
    "the opening decides who wins": (0.05, 0, 0.9, 0, 0, 0.05),
    "the opening suits one player": (0.6, 0, 0, 0, 0, 0.4),
    "nearly all drawn": (0.02, 0.08, 0, 0.9, 0, 0),
    "nearly all won": (0.9, 0.07, 0.03, 0, 0, 0),
    "independent games": (0.25, 0.3, 0.2, 0.09, 0.12, 0.04),
}


def drawn(chances, pairs, rng):
    return Results(np.array(PAIRS)[rng.choice(len(PAIRS), pairs, p=chances)].ravel().tolist(), 2 * pairs)


def true_score(chances):
    return (np.mean(PAIRS, axis=1) @ chances + 1) / 2


@pytest.mark.parametrize("pairs", [5, 20, 100])
@pytest.mark.parametrize("chances", KINDS.values(), ids=KINDS)
def test_a_matchs_interval_covers_its_mean(chances, pairs):
    rng = np.random.default_rng(0)
    _, low, high = np.array([mean_score([drawn(chances, pairs, rng)]) for _ in range(600)]).T
    assert np.mean((low <= true_score(chances)) & (true_score(chances) <= high)) >= 0.93
    assert (low >= 0).all() and (low < high).all() and (high <= 1).all()


def test_a_ladders_interval_covers_the_rating_and_is_not_needlessly_wide():
    rng, ratings, truth = np.random.default_rng(0), 300 * np.arange(8), 1000
    wins = 1 / (1 + 10 ** ((ratings - truth) / 400))
    ladders = ([drawn((win, 0, 0, 0, 0, 1 - win), 20, rng) for win in wins] for _ in range(300))
    value, low, high = np.array([performance(matches, ratings) for matches in ladders]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93 and abs(value.mean() - truth) < 10
    assert np.mean(high - low) < 1.3 * 2 * 1.96 * value.std()


@pytest.mark.parametrize("won", [0, 3, 19, 20])
def test_openings_that_are_won_or_lost_whole_get_wilsons_interval(won):
    results = Results([1, 1] * won + [-1, -1] * (20 - won), 40)
    assert mean_score([results]) == pytest.approx((won / 20, *wilson_interval(won, 20)))
    assert mean_score([results] * 3, same_openings=True) == pytest.approx(mean_score([results]))


def test_a_rating_is_the_opponents_plus_what_the_score_is_worth():
    """76% is 200 Elo, and Wilson's interval for 76 of 100 is 66.8% to 83.3%."""
    results = Results([1] * 152 + [-1] * 48, 200)
    assert performance([results], [100]) == pytest.approx((300, 221, 379), abs=1)


def test_a_repeated_game_counts_once():
    games = [SimpleNamespace(moves=[n // 2, n], outcome=outcome) for n, outcome in enumerate([1, -1, 1, 0])]
    assert mean_score([Results.of(games * 25)]) == pytest.approx(mean_score([Results.of(games)]))


def test_a_model_that_only_draws_with_random_play_is_rated_as_that_whatever_its_handicaps():
    rungs = with_handicaps([Rung("random", 0)], [1 / 2, 7 / 8], random_rating=0)
    drawn_games = [SimpleNamespace(moves=[number], outcome=0) for number in range(40)]
    summary = rating_of("alphazero", rungs, [drawn_games] * 3).summary
    assert summary["low"] < summary["score"] == pytest.approx(0) and summary["high"] > 0
