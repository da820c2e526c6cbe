"""Is a candidate stronger than the champion, or weaker? Sequential tests on the openings that are won.

An opening is won by the player with more points from its two games, so a lopsided opening counts for
neither. If the candidate is no stronger, the likelihood ratio is a supermartingale, and by Ville's inequality
it ever reaches 1 / false_promotions with at most that chance, however often we look. The same test with the
sides exchanged shows that it is weaker (Sobel and Wald 1949).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hpcrl.alphazero.config import Gate

# A test of up to EDGE_PAIRS openings looks for a network that wins 0.5 + EDGE of the decided ones.
EDGE, EDGE_PAIRS = 0.25, 96
# With this weight it also looks for a rout, which one round can show before training has moved on.
ROUT_EDGE, ROUT_WEIGHT = 0.35, 0.2
MISSED_PROMOTIONS = 0.2  # A miss is cheap, since a newer candidate is always waiting.
FALSE_ALARMS = 0.01  # The highest chance that a network no weaker is called weaker.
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


def _sequential_test(won: int, lost: int, played: int, gate: Gate, false_positives: float) -> bool | None:
    edge = EDGE * min(1, math.sqrt(EDGE_PAIRS / gate.max_pairs))  # A longer test looks for a smaller one.
    close, rout = (won * math.log(1 + 2 * e) + lost * math.log(1 - 2 * e) for e in (edge, ROUT_EDGE))
    evidence = np.logaddexp(math.log(1 - ROUT_WEIGHT) + close, math.log(ROUT_WEIGHT) + rout)
    if evidence >= -math.log(false_positives):
        return True
    return False if close <= math.log(MISSED_PROMOTIONS) or played >= gate.max_pairs else None
