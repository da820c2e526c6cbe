"""The search of a single game, and the classical engine."""

import time
from functools import partial

import numpy as np
import pytest

from hpcrl.alphazero.match import Match
from hpcrl.alphazero.scores import Tally
from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.engine import classical
from hpcrl.gomoku.engine.ladder import MonitorLadder
from hpcrl.gomoku.engine.players import ClassicalPlayer, NetworkPlayer, RolloutPlayer
from hpcrl.gomoku.match import play_out
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.search.timed_search import TimedSearch
from hpcrl.runtime.comm.group import finish
from tests.gomoku import brute_force
from tests.gomoku.networks import TRAINED, snapshot_in
from tests.gomoku.positions import points, position

ELEVEN, FIFTEEN, SEARCH = Rules(11, 11), Rules(15, 15), config.Search()
UNTRAINED = inference_for(untrained(config.Network(blocks=1, channels=8), seed=0))
STRONG = snapshot_in(TRAINED)


class Counted:
    def __init__(self, network, simulations):
        self.timed_search, self.simulations = TimedSearch(network, SEARCH), simulations

    def choose(self, games, rng):
        yield
        return [self.timed_search.search(game, rng, simulations=self.simulations).move for game in games]


def players():
    return Counted(UNTRAINED, 300), ClassicalPlayer(nodes=20_000)


def score(first, second, rules, openings):
    match, rng = Match.from_openings(partial(Game, rules), openings), np.random.default_rng(0)
    while not match.over:
        finish(match.advance(first, second, rng))
    return Tally.of(match.results()).score


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ("k6k2n3m7n6i1o1j4g2o5g5i2m3", "h9g9i4m8l1h7l3o2n5j1g7i7k9"),
        ("g10e12g13d10c8d12g8e13b8g15e15i14i12", "h11f13c10j8h8c7i7c9g12b12b14j11i15"),
        ("e7e5c4d5i2f2f1d1h3b1b2c8c2", "i1a4g3f3f5a2a1g6b4d4i3c5e9"),
    ],
)
def test_wins_eleven_plies_deep_are_found_and_played_out_on_15x15(own, other):
    start = position(FIFTEEN, own, other)
    assert not list(brute_force.winning_fours(FIFTEEN, start.stones, start.colour, 4))
    assert TimedSearch(UNTRAINED, SEARCH).search(start, np.random.default_rng(0), simulations=1).value == 1
    for player in players():
        game = position(FIFTEEN, own, other)
        sides = [player, ClassicalPlayer(nodes=1000)][:: 1 if game.colour else -1]
        play_out(game, *sides, np.random.default_rng(0))
        assert game.outcome == (1 if start.colour else -1) and len(game.moves) >= 11


@pytest.mark.parametrize(
    ("own", "other", "good"),
    [
        ("f6h9c8", "k4k5k6", "k3k7"),  # An open three on the edge.
        ("f6h9c8", "c1d1f1", "b1e1g1"),  # A split one.
        ("f6h9c8", "b11c11d11", "a11e11f11"),  # One that the corner nearly closes.
        ("a6f1f6h9j3c9", "a2a3a4b1c1d1", "a1a5e1"),  # Two fours at once in the corner.
    ],
)
def test_threats_along_the_edge_are_answered(own, other, good):
    for player in players():
        assert finish(player.choose([position(ELEVEN, own, other)], np.random.default_rng(0)))[0] in points(
            good, ELEVEN
        )


def test_a_double_three_is_played_and_prevented():
    for player in Counted(UNTRAINED, 3000), ClassicalPlayer(nodes=20_000):
        game = position(ELEVEN, "d6e6f4f5", "a1k1a11k11")
        play_out(game, player, ClassicalPlayer(nodes=20_000), np.random.default_rng(0))
        assert game.outcome == 1 and len(game.moves) <= 9
    game = position(ELEVEN, "k1k11a11", "c6d6f3f4")
    game.stones[points("e5e4d5c3d3g5", ELEVEN)] = -1  # Leaves f6 as the only way on.
    assert finish(ClassicalPlayer(nodes=20_000).choose([game], None))[0] in points("f6e6f5b6f2f7", ELEVEN)


@pytest.mark.parametrize("rules", [Rules(5, 5, 4), Rules(5, 5, 4, 1)])
def test_what_the_searches_prove_agrees_with_minimax(rules):
    rng, known, proven = np.random.default_rng(0), {}, {-1: 0, 1: 0}
    timed_search, engine = TimedSearch(UNTRAINED, SEARCH), ClassicalPlayer(nodes=50_000)
    for game in brute_force.random_games(rules, 17, 120, rng):
        truth = brute_force.minimax(rules, game.stones, game.colour, known)
        found = timed_search.search(game, rng, simulations=1000)
        (move,) = finish(engine.choose([game], rng))
        if abs(found.value) == 1:
            assert found.value == truth
            proven[truth] += 1
        if abs(engine.search["score"]) > classical.DECIDED:
            assert np.sign(engine.search["score"]) == truth
        for chosen in found.move, move:
            after = brute_force.with_stone(game.stones, chosen, game.colour)
            assert -brute_force.minimax(rules, after, 1 - game.colour, known) == truth
    assert min(proven.values()) >= 3


def test_a_search_with_no_time_or_no_memory_still_moves():
    game, rng = position(ELEVEN, "f6", "g7"), np.random.default_rng(0)
    hurried = TimedSearch(UNTRAINED, SEARCH).search(game, rng, deadline=0.0)
    cramped = TimedSearch(UNTRAINED, SEARCH).search(
        game, rng, deadline=time.monotonic() + 1000, graph_bytes=0
    )
    assert hurried.simulations == 0 and 0 < cramped.simulations < 2 * ELEVEN.area
    assert not game.stones[[hurried.move, cramped.move]].any()


@pytest.mark.parametrize("size", range(5, 23))
def test_a_model_plays_on_any_board(size):
    rules, player = Rules(size, size), Counted(inference_for(STRONG), 20)
    game = Game(rules)
    play_out(game, player, RolloutPlayer(10), np.random.default_rng(0))
    assert game.outcome == 1 or (size < 8 and game.outcome == 0)


@pytest.mark.parametrize("rules", [ELEVEN, pytest.param(FIFTEEN, marks=pytest.mark.slow)])
def test_openings_away_from_the_centre_are_played_soundly(rules):
    """Four stones, all within two lines of one corner or side. The untrained network is the control."""
    rng, grid = np.random.default_rng(0), np.arange(rules.area).reshape(rules.width, -1)
    regions = [np.rot90(grid, turn)[:3, start : start + 5].ravel() for turn in range(4) for start in (0, 3)]
    openings = [rng.choice(region, 4, replace=False).tolist() for region in regions for _ in range(2)]
    trained, control = (
        score(
            NetworkPlayer(network, SEARCH.model_copy(update={"simulations": 48})),
            ClassicalPlayer(nodes=100),
            rules,
            openings,
        )
        for network in (inference_for(STRONG), UNTRAINED)
    )
    assert trained >= 0.5 > 0.25 > control


def test_the_classical_engine_gains_by_nodes_and_beats_rollouts():
    rng = np.random.default_rng(0)
    openings = [random_opening(ELEVEN, rng) for _ in range(20)]
    assert score(ClassicalPlayer(nodes=3000), ClassicalPlayer(nodes=1), ELEVEN, openings) >= 0.7
    assert score(ClassicalPlayer(nodes=100), RolloutPlayer(1000), ELEVEN, openings[:5]) == 1


def test_the_ladder_climbs_from_rollouts_to_the_classical_engine():
    settings = config.Monitor(max_playouts=500, max_nodes=1000)
    ladder, climbed = MonitorLadder(settings, has_classical=True), []
    level = ladder.first()
    assert ladder.after(level, Tally(9, 1, 0)) == level
    while level:
        climbed.append(level)
        level = ladder.after(level, Tally(10, 0, 0))
    assert [level.effort for level in climbed] == [200, 400, 500, 100, 400, 1000]
    assert MonitorLadder(settings, has_classical=False).after(climbed[2], Tally(10, 0, 0)) is None
    assert (np.diff([level.rating for level in climbed]) > 0).all()
