import itertools

import numpy as np
import pyspiel
import pytest

from hpcrl.gomoku.board import rules as kernels
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import BLACK, FREESTYLE, RENJU, STANDARD, Rules
from hpcrl.gomoku.networks.planes import symmetries
from tests.gomoku.positions import black_to_move, points

RENJU_15 = Rules(15, 15, 5, RENJU)
DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))


@pytest.mark.parametrize(
    ("size", "connect", "games"), [(5, 4, 1000), (6, 5, 1000), (11, 5, 1000), (15, 5, 200)]
)
def test_random_games_agree_with_open_spiel(size, connect, games):
    peer, rng, outcomes = (
        pyspiel.load_game("gomoku", {"size": size, "connect": connect}),
        np.random.default_rng(0),
        set(),
    )
    for _ in range(games):
        ours, theirs = Game(Rules(size, size, connect)), peer.new_initial_state()
        for point in rng.permutation(size * size).tolist():
            ours.play(point)
            theirs.apply_action(point)
            assert (ours.outcome is not None) == theirs.is_terminal()
            if theirs.is_terminal():
                break
        assert ours.outcome == theirs.returns()[0]
        outcomes.add(ours.outcome)
    assert outcomes >= ({1, 0, -1} if size < 7 else {1, -1})


@pytest.mark.parametrize("rule", [FREESTYLE, STANDARD, RENJU])
def test_threats_agree_with_trying_every_point(rule):
    rules, rng, counts = Rules(9, 7, 5, rule), np.random.default_rng(1), set()
    for _ in range(500):
        stones = rng.choice(np.array([0, 1, 2, -1], np.int16), rules.area, p=[0.35, 0.31, 0.31, 0.03])
        for colour in (0, 1):
            winning = [p for p in np.flatnonzero(stones == 0) if kernels.wins(rules, stones, p, colour)]
            count, point = kernels.winning_points(rules, stones, colour)
            assert count == min(2, len(winning)) and (point in winning or not winning)
            counts.add(count)
    assert counts == {0, 1, 2}


@pytest.mark.parametrize(
    ("black", "white", "status"),
    [
        ("e8f8g8i8j8", "", kernels.OVERLINE),
        ("d8e8f8g8h5h6h7h9h10", "", kernels.FIVE),
        ("e8f8g8h5h6h7", "", kernels.DOUBLE_FOUR),
        ("e8g8i8k8", "", kernels.DOUBLE_FOUR),
        ("e8f8g8h6h7", "", kernels.LEGAL),
        ("f8g8h6h7", "", kernels.DOUBLE_THREE),
        ("g8i8h7h9", "e8k8", kernels.LEGAL),
        ("g8i8h7h9d8l8", "", kernels.LEGAL),
        ("f8g8h6h7i5i6i7i9", "d8", kernels.LEGAL),
        ("f8g8h6h7i9i10j7k6", "d8", kernels.LEGAL),
        ("f8g8h6h7i9i10j7k6", "d8i11", kernels.DOUBLE_THREE),
        ("d5e6f4f5g6h5h7i7k5", "", kernels.DOUBLE_THREE),
    ],
)
def test_renju_verdicts_under_all_symmetries(black, white, status):
    (centre,) = points("h8", RENJU_15)
    for symmetry in symmetries(15, 15):
        stones = black_to_move(RENJU_15, black, white).stones[symmetry]
        before = stones.copy()
        assert kernels.classify_renju_move(RENJU_15, stones, centre) == status
        assert (stones == before).all()


@pytest.mark.parametrize(
    ("rule", "black_gets", "white_gets"), [(FREESTYLE, 1, -1), (STANDARD, None, None), (RENJU, -1, -1)]
)
def test_six_in_a_row_under_each_rule(rule, black_gets, white_gets):
    rules = Rules(15, 15, 5, rule)
    (centre,) = points("h8", rules)
    black, white = black_to_move(rules, "e8f8g8i8j8", ""), black_to_move(rules, "", "e8f8g8i8j8")
    black.play(centre)
    white.play(0)
    white.play(centre)
    assert (black.outcome, white.outcome) == (black_gets, white_gets)


def plain_verdict(black, empty, point):
    """Renju's definition word for word, on sets of points."""
    black, empty = black | {point}, empty - {point}

    def run(stones, at, step):
        ways = (
            itertools.takewhile(stones.__contains__, ((at[0] + k * step[0], at[1] + k * step[1]) for k in ks))
            for ks in (range(9), range(0, -9, -1))
        )
        return frozenset(itertools.chain(*ways))

    def near(step):
        return empty & {(point[0] + k * step[0], point[1] + k * step[1]) for k in range(-4, 5)}

    def fours(stones, step):
        rows = [(run(stones | {last}, point, step), last) for last in near(step) - stones]
        return [row - {last} for row, last in rows if len(row) == 5 and last in row]

    def is_three(step, gap):
        made = fours(black | {gap}, step)
        straight = any(made.count(four) == 2 and gap in four for four in made)
        return straight and plain_verdict(black, empty, gap) == kernels.LEGAL

    lengths = [len(run(black, point, step)) for step in DIRECTIONS]
    if 5 in lengths:
        return kernels.FIVE
    if max(lengths) > 5:
        return kernels.OVERLINE
    if len({four for step in DIRECTIONS for four in fours(black, step)}) > 1:
        return kernels.DOUBLE_FOUR
    threes = sum(any(is_three(step, gap) for gap in near(step)) for step in DIRECTIONS)
    return kernels.DOUBLE_THREE if threes > 1 else kernels.LEGAL


def test_renju_verdicts_agree_with_the_plain_definition():
    rules, rng, seen = Rules(10, 10, 5, RENJU), np.random.default_rng(2), []
    for _ in range(40):
        stones = rng.choice(np.array([0, BLACK, 2], np.int16), 100, p=[0.67, 0.28, 0.05])
        black, empty = ({divmod(int(p), 10) for p in np.flatnonzero(stones == kind)} for kind in (BLACK, 0))
        for row, column in empty:
            seen.append(kernels.classify_renju_move(rules, stones, 10 * row + column))
            assert seen[-1] == plain_verdict(black, empty, (row, column))
    assert min(np.bincount(seen, minlength=5)) > 0
