"""Tactics by trying every move, with the rules alone: no shapes, no pruning."""

import numpy as np

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import is_forbidden, threats_through, winning_points, wins


def legal_moves(rules, stones, colour):
    return [int(p) for p in np.flatnonzero(stones == 0) if not is_forbidden(rules, stones, int(p), colour)]


def with_stone(stones, point, colour):
    stones = stones.copy()
    stones[point] = 2 + colour
    return stones


def winning_fours(rules, stones, colour, most=99, failed=None):
    """Yield each first move of a win by at most `most` fours in a row."""
    failed = set() if failed is None else failed
    if most == 0 or (key := (stones.tobytes(), min(most, 20))) in failed:
        return
    failed.add(key)
    for move in legal_moves(rules, stones, colour):
        after = with_stone(stones, move, colour)
        fives, block = threats_through(rules, after, move)
        if not fives or winning_points(rules, after, 1 - colour)[0]:
            continue
        if fives > 1 or is_forbidden(rules, after, block, 1 - colour):
            rest = iter([block])
        else:
            rest = winning_fours(rules, with_stone(after, block, 1 - colour), colour, most - 1, failed)
        if next(rest, None) is not None:
            failed.discard(key)
            yield move


def minimax(rules, stones, colour, known):
    """Return the mover's result under perfect play."""
    if (key := (np.sign(stones) * (2 + stones % 2)).tobytes()) not in known:
        moves = legal_moves(rules, stones, colour)
        best = 1 if any(wins(rules, stones, move, colour) for move in moves) else -1 if moves else 0
        for move in moves:
            if best < 1:
                best = max(best, -minimax(rules, with_stone(stones, move, colour), 1 - colour, known))
        known[key] = best
    return known[key]


def random_games(rules, stones, count, rng):
    """Yield legal positions with so many stones, in which the player to move cannot make five."""
    while count:
        game = Game(rules)
        for point in rng.permutation(rules.area).tolist():
            if (
                game.ply < stones
                and not game.forbidden(point)
                and not wins(rules, game.stones, point, game.colour)
            ):
                game.play(point)
        if game.ply == stones and not winning_points(rules, game.stones, game.colour)[0]:
            count -= 1
            yield game
