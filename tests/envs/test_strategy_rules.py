"""Single rules of the strategy game, in positions small enough to work out by hand."""

import numpy as np
import pytest

from hpcrl.envs.strategy import observation, rules
from hpcrl.envs.strategy.rules import BARRACKS, BASE, MELEE, RANGED, WORKER


def position(own=(), enemy=(), stance=rules.DEFEND, gold=0):
    """Bases at (2, 2) and (17, 17), and units as (kind, x, y), all in side 0's frame."""
    game = np.zeros(1, rules.GAME)[0]
    for kind, x, y in (BASE, 2, 2), *own:
        rules.spawn(game, 0, kind, x, y)
    for kind, x, y in (BASE, 17, 17), *enemy:
        rules.spawn(game, 1, kind, 19 - x, 19 - y)
    game["gold"][0] = gold
    rules.obey(game, 0, stance)
    return game


def after(game, ticks):
    for _ in range(ticks):
        rules.tick(game)
    return game


def test_a_worker_walks_three_steps_and_then_mines_every_twenty_ticks():
    assert [after(position([(WORKER, 2, 2)]), ticks)["gold"][0] for ticks in (15, 16, 35, 36)] == [
        0,
        5,
        5,
        10,
    ]


def test_a_job_is_paid_at_once_holds_its_place_and_takes_fifty_ticks():
    game = position([(BARRACKS, 2, 4)], gold=250)
    for command in rules.MAKE_RANGED, rules.MAKE_MELEE, rules.MAKE_WORKER:
        rules.obey(game, 0, command)
    assert game["gold"][0] == 100 and not after(game, 49)["hp"][0, 2:].any()
    after(game, 1)
    assert [game[field][0, 6] for field in ("kind", "hp", "x", "y")] == [RANGED, 60, 2, 4]
    assert game["hp"][0, 2] == 40


@pytest.mark.parametrize(
    ("own", "gold", "command"),
    [
        ([], 49, rules.MAKE_WORKER),
        ([(WORKER, 2, 2)] * 4, 500, rules.MAKE_WORKER),
        ([], 500, rules.MAKE_BARRACKS),
        ([(WORKER, 2, 2), (BARRACKS, 2, 4)], 500, rules.MAKE_BARRACKS),
        ([(WORKER, 2, 2)], 500, rules.MAKE_MELEE),
        ([(BARRACKS, 2, 4), *[(MELEE, 2, 2)] * 10], 500, rules.MAKE_RANGED),
    ],
)
def test_an_impossible_command_does_nothing(own, gold, command):
    game = position(own, gold=gold)
    rules.obey(game, 0, command)
    assert game == position(own, gold=gold)


def test_losing_the_barracks_cancels_its_job_without_a_refund():
    game = position([(BARRACKS, 2, 4)], gold=100)
    rules.obey(game, 0, rules.MAKE_MELEE)
    game["wounds"][0, BARRACKS] = 200
    assert not after(game, 60)["hp"][0, 1:].any() and game["gold"][0] == 0


def test_equal_duellists_fall_together_on_their_eleventh_strike():
    game = after(position([(MELEE, 9, 9)], [(MELEE, 10, 10)]), 100)
    assert list(game["hp"][:, 6]) == [10, 10] and list(after(game, 1)["hp"][:, 6]) == [0, 0]


def test_mobile_units_are_struck_before_nearer_buildings_and_ties_go_to_the_lowest_slot():
    game = after(position([(RANGED, 16, 16)], [(MELEE, 12, 16), (MELEE, 16, 12)], rules.ATTACK), 1)
    assert list(game["hp"][1, [BASE, 6, 7]]) == [500, 150, 160]


@pytest.mark.parametrize(
    ("stance", "enemy", "destination"),
    [
        (rules.ATTACK, [], (10, 10)),
        (rules.ATTACK_IN_RANGE, [], (9, 9)),
        (rules.DEFEND, [], (8, 8)),
        (rules.ATTACK, [(WORKER, 2, 7)], (10, 10)),  # Only the base sees it.
        (rules.HIT_AND_RUN, [(WORKER, 2, 7)], (8, 8)),
        (rules.ATTACK_IN_RANGE, [(WORKER, 14, 9)], (10, 9)),
        (rules.ATTACK_IN_RANGE, [(WORKER, 15, 9)], (9, 9)),  # Nobody sees it.
        (rules.HIT_AND_RUN, [(MELEE, 11, 9)], (8, 8)),
        (rules.HIT_AND_RUN, [(MELEE, 12, 9)], (9, 9)),
    ],
)
def test_where_a_ranged_unit_goes(stance, enemy, destination):
    game = after(position([(RANGED, 9, 9)], enemy, stance), 1)
    assert (game["x"][0, 6], game["y"][0, 6]) == destination


def test_both_bases_falling_at_once_is_a_draw():
    game = position([(MELEE, 16, 16)], [(MELEE, 3, 3)])
    game["hp"][:, BASE], game["stance"] = 15, rules.ATTACK
    assert rules.is_over(after(game, 1)) and rules.outcome(game) == 0


def test_every_plane_of_an_observation():
    game = position([(MELEE, 12, 3)] * 7, [(RANGED, 16, 7), (RANGED, 17, 7)], rules.ATTACK, gold=101)
    game["tick"] = 3000
    planes, expected = np.zeros((2, *observation.SHAPE), np.uint8)
    observation.observe(game, 0, planes)
    expected[[0, 10], 2, 2] = 25, 125
    expected[[3, 10, 13], 3, 12] = 175, 255, 175
    expected[[9, 11], 7, 16] = 25, 15
    expected[12, :8, :17], expected[14], expected[15] = 255, 50, 127
    np.testing.assert_array_equal(planes, expected)
