"""Which planes of a board show one player's pieces where others show the other's."""

import itertools

import numpy as np

from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.alphazero.games.rules.base import positions_before, sample_games
from hpcrl.nn.arrays import Floats

LARGEST_MISMATCH = 0.3  # Between what the players' moves do to a pair of planes, as a share of that.


def colour_exchange(encoder: Encoder) -> Floats:
    """Return the matrix [planes, planes] that turns player 1's input into what player 0 would see.

    Two planes are a pair if each player's moves change the one as the other's moves change the other. A
    plane of 1 and -1 is its own pair, negated. The matrix loses nothing, so a wrong pair only slows learning.
    """
    changes = _mean_changes(encoder)
    exchange = np.eye(len(changes), dtype=np.float32)
    by_colour = [
        plane
        for plane in range(1, len(changes) - encoder.has_point_actions)
        if _mismatch(changes[plane], changes[plane]) > LARGEST_MISMATCH
    ]
    pairs = [(*pair, 1) for pair in itertools.combinations(by_colour, 2)]
    pairs += [(plane, plane, -1) for plane in by_colour]
    mismatches = [_mismatch(changes[plane], changes[other, :, ::sign]) for plane, other, sign in pairs]
    unpaired = set(by_colour)
    for mismatch, (plane, other, sign) in sorted(zip(mismatches, pairs, strict=True)):
        if mismatch <= LARGEST_MISMATCH and {plane, other} <= unpaired:
            unpaired -= {plane, other}
            exchange[[plane, other]] = 0
            exchange[plane, other] = exchange[other, plane] = sign
    return exchange


def _mismatch(first: Floats, second: Floats) -> float:
    return float(abs(first - second[::-1]).sum() / (first.sum() + second.sum() + 1e-9))


def _mean_changes(encoder: Encoder) -> Floats:
    """Return [planes, players, 2]: what a player's move adds to a plane and takes off it, in random games."""
    totals, counts = np.zeros((encoder.shape[0], 2, 2), np.float32), np.zeros((2, 1), np.float32)
    for moves in sample_games(encoder.rules):
        positions = positions_before(encoder.rules, moves)
        steps = np.diff(encoder.encode(positions)[0].reshape(len(positions), encoder.shape[0], -1), axis=0)
        movers = np.eye(2)[[position.current_player() for position in positions[:-1]]]
        for part, sign in enumerate((1, -1)):
            totals[:, :, part] += np.maximum(sign * steps, 0).sum(2).T @ movers
        counts[:, 0] += movers.sum(0)
    return (totals / np.maximum(counts, 1)).astype(np.float32)
