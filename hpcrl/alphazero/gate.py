"""Is a candidate stronger than the champion, or weaker? Sequential tests on the openings that are won.

An opening is won by the player with more points from its two games, so a lopsided opening counts for
neither. If the candidate is no stronger, the likelihood ratio is a supermartingale, and by Ville's inequality
it ever reaches 1 / false_promotions with at most that chance, however often we look. The same test with the
sides exchanged shows that it is weaker (Sobel and Wald 1949).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hpcrl.alphazero.config import Gate

# A test of up to EDGE_PAIRS openings looks for a network that wins 0.5 + EDGE of the decided ones.
EDGE, EDGE_PAIRS = 0.25, 96
# With this weight it also looks for a rout, which one round can show before training has moved on.
ROUT_EDGE, ROUT_WEIGHT = 0.35, 0.2
MISSED_PROMOTIONS = 0.2  # A miss is cheap, since a newer candidate is always waiting.
FALSE_ALARMS = 0.01  # The highest chance that a network no weaker is called weaker.
TAKEOVER_EDGES = 0.05, 0.12  # About 20 and 45 Elo. A long run has the games to show the smaller.
LEFT_BEHIND = 1.25  # A candidate is dropped once training has made this many times its updates.


class Openings(NamedTuple):
    """How many the candidate has won, lost and played."""

    won: int
    lost: int
    played: int

    @classmethod
    def of(cls, results: Sequence[int]) -> Self:
        pairs = [first + second for first, second in zip(results[::2], results[1::2], strict=True)]
        return cls(sum(pair > 0 for pair in pairs), sum(pair < 0 for pair in pairs), len(pairs))


def verdict(won: int, lost: int, played: int, gate: Gate) -> bool | None:
    """Return whether to promote, or None to play more openings."""
    return _sequential_test(won, lost, played, gate, gate.false_promotions)


def is_weaker(won: int, lost: int, played: int, gate: Gate) -> bool | None:
    """Return whether the candidate is shown to be weaker, or None to play more openings."""
    return _sequential_test(lost, won, played, gate, FALSE_ALARMS)


def has_taken_over(matches: Sequence[Openings], gate: Gate) -> bool:
    """Tell whether a larger network has shown itself stronger, in all its matches so far.

    It is still learning, so its first losses must not count for ever. The test therefore begins anew at every
    match, and the one from match k has the weight 1 / (k (k + 1)). These sum to 1, so the bound still holds.
    """
    won, lost, _ = np.cumsum(matches[::-1], axis=0)[::-1].T  # From each match to the last.
    starts = np.arange(1, len(matches) + 1)
    ratios = np.array([_log_ratio(won, lost, edge) for edge in TAKEOVER_EDGES])
    evidence = np.logaddexp.reduce(ratios - np.log(len(ratios) * starts * (starts + 1)), axis=None)
    return bool(evidence >= -math.log(gate.false_promotions))


def _sequential_test(won: int, lost: int, played: int, gate: Gate, false_positives: float) -> bool | None:
    edge = EDGE * min(1, math.sqrt(EDGE_PAIRS / gate.max_pairs))  # A longer test looks for a smaller one.
    close, rout = _log_ratio(won, lost, edge), _log_ratio(won, lost, ROUT_EDGE)
    evidence = np.logaddexp(math.log(1 - ROUT_WEIGHT) + close, math.log(ROUT_WEIGHT) + rout)
    if evidence >= -math.log(false_positives):
        return True
    return False if close <= math.log(MISSED_PROMOTIONS) or played >= gate.max_pairs else None


def _log_ratio(won: Any, lost: Any, edge: float) -> Any:
    """Return the log likelihood ratio of winning 0.5 + edge of the decided openings, against half of them."""
    return won * math.log(1 + 2 * edge) + lost * math.log(1 - 2 * edge)
