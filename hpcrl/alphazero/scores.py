"""The results of matches, with their 95% intervals and the ratings that they show.

A sample is one opening played from both sides, since those two games are not independent. A game that repeats
another, as between deterministic players, adds no sample.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcrl.rl.evaluation.statistics import Z_95, elo

# A sweep would put a rating at infinity, so a score counts as at least so many games from either end.
RATING_MARGIN, INTERVAL_MARGIN = 0.25, 0.025


class Finished(Protocol):
    @property
    def moves(self) -> Sequence[object]: ...

    @property
    def outcome(self) -> int | None:
        """For player 0."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Tally:
    wins: int
    draws: int
    losses: int

    @classmethod
    def of(cls, results: Iterable[int]) -> Self:
        listed = list(results)
        return cls(listed.count(1), listed.count(0), listed.count(-1))

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> float:
        return (self.wins + self.draws / 2) / self.games

    @property
    def is_sweep(self) -> bool:
        return self.wins == self.games

    def __str__(self) -> str:
        return f"{self.wins}-{self.draws}-{self.losses}"


@dataclass(frozen=True)
class Results:
    """One player's 1, 0 or -1 in each game. Games 2n and 2n + 1 have the same opening."""

    by_game: Sequence[int]
    distinct_games: int

    @classmethod
    def of(cls, games: Sequence[Finished]) -> Self:
        """The player is player 0 in the even games."""
        by_game = [(game.outcome or 0) * (-1 if number % 2 else 1) for number, game in enumerate(games)]
        return cls(by_game, len({(number % 2, *game.moves) for number, game in enumerate(games)}))

    @property
    def tally(self) -> Tally:
        return Tally.of(self.by_game)

    def pair_scores(self) -> NDArray[np.float64]:
        """Return for each game the score of its opening, from 0 to 1."""
        pairs = np.arange(len(self.by_game)) // 2
        means = np.bincount(pairs, self.by_game) / np.bincount(pairs)
        return (means[pairs] + 1) / 2


def mean_score(matches: Sequence[Results], *, same_openings: bool = False) -> Estimate:
    """Return the mean score of equally long matches."""
    scores = np.array([match.pair_scores() for match in matches])
    samples = [match.distinct_games / 2 for match in matches]
    if same_openings:
        scores, count = scores.mean(0, keepdims=True), min(samples)
    else:
        count = len(matches) * statistics.harmonic_mean(samples)
    mean = statistics.fmean(match.tally.score for match in matches)
    return Estimate(mean, mean * _kept_share(scores, count), 1 - (1 - mean) * _kept_share(1 - scores, count))


def _kept_share(scores: NDArray[np.float64], count: float) -> float:
    """Return the interval's lower end as a share of the mean of [matches, games], which is `count` samples.

    Wilson's interval (1927) uses the variance at its end, and not the sample's. So does this one: that of the
    scores with a share w of them turned into zeros. For scores of only 0 and 1 the two are the same.
    """
    mean, variance, square = scores.mean(), scores.var(1).mean(), np.mean(scores.mean(1) ** 2)
    if not mean:
        return 0.0
    # w solves (w * mean)^2 = spread * (1 - w) * (variance + w * square).
    spread = Z_95**2 / count
    a, b, c = mean**2 + spread * square, spread * (variance - square), -spread * variance
    return float(1 - (math.sqrt(b**2 - 4 * a * c) - b) / (2 * a))


def performance(matches: Sequence[Results], ratings: Sequence[float], slopes: ArrayLike = 1.0) -> Estimate:
    """Return the Elo at which the mean score is expected, from a match against each of these ratings.

    slopes: for each match, the share of the difference in rating that counts.
    """
    games = sum(len(match.by_game) for match in matches)
    margins = RATING_MARGIN / games, INTERVAL_MARGIN / games, INTERVAL_MARGIN / games
    scores = (min(max(s, margin), 1 - margin) for s, margin in zip(mean_score(matches), margins, strict=True))
    return Estimate(*(_rating_for(score, np.array(ratings), np.array(slopes)) for score in scores))


def _rating_for(score: float, ratings: NDArray[np.float64], slopes: NDArray[np.float64]) -> float:
    """Find it by bisection, between the ratings at which the single matches would have this score."""
    singles = ratings + elo(score) / slopes
    low, high = singles.min(), singles.max()
    while high - low > 1e-6:
        middle = (low + high) / 2
        if np.mean(1 / (1 + 10 ** (slopes * (ratings - middle) / 400))) < score:
            low = middle
        else:
            high = middle
    return float(low)
