"""Is a candidate stronger than the best? Wald's sequential test, on the openings that one of them won.

An opening is won by the player with more points from its two games, so a lopsided opening counts for
neither. If the candidate is no stronger, the likelihood ratio is a supermartingale, and by Ville's inequality
it ever reaches 1 / false_promotions with at most that chance, however often we look.
"""

import math

from hpcrl.gomoku.config import Gate

# A test of up to EDGE_PAIRS openings looks for a network that wins 0.5 + EDGE of the decided ones.
EDGE, EDGE_PAIRS = 0.25, 96
MISSED_PROMOTIONS = 0.2  # A miss is cheap, since a newer candidate is always waiting.


def verdict(won: int, lost: int, played: int, gate: Gate) -> bool | None:
    """Return whether to promote, or None to play more openings."""
    edge = EDGE * min(1, math.sqrt(EDGE_PAIRS / gate.max_pairs))  # A longer test looks for a smaller one.
    evidence = won * math.log(1 + 2 * edge) + lost * math.log(1 - 2 * edge)
    if evidence >= -math.log(gate.false_promotions):
        return True
    return False if evidence <= math.log(MISSED_PROMOTIONS) or played >= gate.max_pairs else None
