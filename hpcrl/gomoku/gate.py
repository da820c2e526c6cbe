"""Is a candidate stronger than the best? Wald's sequential test, on the openings that one of them won.

An opening is won by the player with more points from its two games, so a lopsided opening counts for
neither. If the candidate is no stronger, the likelihood ratio is a supermartingale, and by Ville's inequality
it ever reaches 1 / false_promotions with at most that chance, however often we look.
"""

import math

from hpcrl.gomoku.config import Gate

STRONGER_WINS = 0.75  # The share of decided openings that the test is tuned to detect.
MISSED_PROMOTIONS = 0.2  # A miss is cheap, since a newer candidate is always waiting.


def verdict(won: int, lost: int, played: int, gate: Gate) -> bool | None:
    """Return whether to promote, or None to play more openings."""
    evidence = won * math.log(2 * STRONGER_WINS) + lost * math.log(2 * (1 - STRONGER_WINS))
    if evidence >= -math.log(gate.false_promotions):
        return True
    return False if evidence <= math.log(MISSED_PROMOTIONS) or played >= gate.max_pairs else None
