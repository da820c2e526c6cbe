"""Line shapes and the solver, against brute force."""

import numpy as np
import pytest

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.rules import (
    FREESTYLE,
    NO_POINT,
    RENJU,
    STANDARD,
    Rules,
    threats_through,
    winning_points,
    wins,
)
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.search import solver
from tests.gomoku import brute_force
from tests.gomoku.brute_force import with_stone

RULES = [Rules(9, 9, 5, FREESTYLE), Rules(9, 9, 5, STANDARD), Rules(9, 9, 5, RENJU), Rules(7, 6, 4)]


def set_up(rules, stones):
    layout, position = layout_of(rules)[0], np.zeros(1, lines.POSITION)[0]
    lines.set_position(layout, position, stones)
    return layout, position


def games_for(rules, count):
    rng = np.random.default_rng(0)
    for stones in (30, 37) if rules.connect == 5 else (7, 12):
        yield from brute_force.random_games(rules, stones, count // 2, rng)


@pytest.mark.parametrize("rules", RULES)
def test_shapes_say_what_a_stone_would_make(rules):
    seen = np.zeros(3, int)
    for game in games_for(rules, 20):
        _, position = set_up(rules, game.stones)
        for colour in (0, 1):
            for point in np.flatnonzero(game.stones == 0).tolist():
                tally, five = int(position["tally"][colour, point]), wins(rules, game.stones, point, colour)
                assert bool(tally & lines.FIVES) == five
                if not five:
                    fours = threats_through(rules, with_stone(game.stones, point, colour), point)[0]
                    assert (bool(tally & lines.FOURS), bool(tally & lines.WINNING_FOURS)) == (
                        fours > 0,
                        fours > 1,
                    )
                    seen[min(fours, 2)] += 1
    assert seen.min() > 10


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        ("...?.....", lines.OPEN_ONE),
        ("?........", lines.ONE),
        ("o..?.o...", lines.DEAD),
        ("...?x....", lines.WIDE_TWO),
        ("..?.x....", lines.OPEN_TWO),
        ("o?x......", lines.TWO),
        (".x?.x....", lines.OPEN_THREE),
        ("o.x?x.o..", lines.THREE),
        ("x.?.x....", lines.THREE),
        ("xx?.x....", lines.FOUR),
        (".x.x?x.x.", lines.OPEN_FOUR),
    ],
)
def test_shapes_have_their_usual_names(row, shape):
    stones = np.array([{"x": 1, "o": 2}.get(mark, 0) for mark in row], np.int16)
    layout, position = set_up(Rules(9, 1), stones)
    assert layout["shape"][1, position["codes"][1, 4 * row.index("?")]] == shape


@pytest.mark.parametrize("rules", RULES)
def test_putting_and_lifting_stones_equals_starting_again(rules):
    (game,) = brute_force.random_games(rules, 16, 1, np.random.default_rng(0))
    layout, position = set_up(rules, np.zeros(rules.area, np.int16))
    for number, move in enumerate(game.moves, 1):
        lines.make_move(layout, position, move, number)
    for move in game.moves[::3]:
        lines.undo_move(layout, position, move)
        game.stones[move] = 0
    assert position.tobytes() == set_up(rules, game.stones)[1].tobytes()


@pytest.mark.parametrize("rules", RULES)
def test_the_solver_agrees_with_brute_force(rules):
    long_wins = none = 0
    for game in games_for(rules, 240):
        layout, position = set_up(rules, game.stones)
        before = position["tally"].copy()
        winners = set(brute_force.winning_fours(rules, game.stones, game.colour))
        assert solver.find_vcf(layout, position, game.colour, 10**6, True) in (winners or {NO_POINT})
        assert solver.find_vcf(layout, position, game.colour, 3, False) in winners | {NO_POINT}
        assert (position["tally"] == before).all()
        long_wins += bool(winners) and not list(brute_force.winning_fours(rules, game.stones, game.colour, 1))
        none += not winners
    assert long_wins > 5 and none > 50


@pytest.mark.parametrize("rules", RULES)
def test_every_move_but_the_marked_defences_loses(rules):
    threatened = 0
    for game in games_for(rules, 120):
        if winning_points(rules, game.stones, 1 - game.colour)[0]:
            continue
        allowed = np.zeros(rules.area, np.float32)
        if solver.mark_defences(*set_up(rules, game.stones), game.colour, allowed) == solver.NO_THREAT:
            continue
        threatened += 1
        for move in brute_force.legal_moves(rules, game.stones, game.colour):
            after = with_stone(game.stones, move, game.colour)
            loses = next(brute_force.winning_fours(rules, after, 1 - game.colour, 1), None) is not None
            if threats_through(rules, after, move)[0]:
                assert allowed[move]
            elif rules.rule == RENJU:  # There it may allow more, since it trusts no double three.
                assert allowed[move] or loses
            else:
                assert allowed[move] != loses
    assert threatened > 5
