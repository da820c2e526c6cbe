import zlib
from functools import partial

import numpy as np
import pytest

from hpcrl.alphazero.match import Match
from hpcrl.alphazero.scores import Tally
from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import RENJU, STANDARD, Rules, winning_points
from hpcrl.gomoku.engine.players import ClassicalPlayer, NetworkPlayer, RolloutPlayer
from hpcrl.gomoku.networks import planes
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.search.descent import SEARCHING
from hpcrl.gomoku.search.search import BatchedSearch
from hpcrl.rl.inference import Future
from hpcrl.runtime.comm.group import finish
from tests.gomoku import plain_search
from tests.gomoku.positions import black_to_move, points, position

ELEVEN = Rules(11, 11)
UNTRAINED = inference_for(untrained(config.Network(blocks=1, channels=8), seed=0))
STONES = planes.PlaneSet.of(1, shapes=False, lines=False, all_points=True)


class Hashed:
    """A network whose outputs are arbitrary, but fixed for each position."""

    def evaluate(self, image):
        rng = np.random.default_rng(zlib.crc32(image.tobytes()))
        return rng.normal(size=image[0].size).astype(np.float32), np.float32(rng.uniform(-0.5, 0.5))

    def submit(self, images):
        logits, values = zip(*map(self.evaluate, images), strict=True)
        return Future((np.array(logits), np.array(values)))

    def __call__(self, game):
        image = np.empty((4, game.rules.area), np.uint8)
        planes.encode(game.stones, game.ply, np.arange(game.rules.area), image)
        logits, value = self.evaluate(image)
        return logits, float(value)


def is_quiet(game):
    return game.outcome is None and not any(winning_points(game.rules, game.stones, c)[0] for c in (0, 1))


def quiet_games(rules, count, rng):
    while count:
        game = Game(rules, rng.permutation(rules.area)[: rng.integers(2, 14)])
        if all(is_quiet(Game(rules, game.moves[:ply])) for ply in range(game.ply + 1)):
            count -= 1
            yield game


def run(searches, network):
    while (searches.trees.slots["phase"] == SEARCHING).any():
        leaves = searches.select_leaves()
        if len(leaves):
            searches.expand(*network.submit(leaves).result())


def assert_same(found, move, policy):
    assert found.move == move
    np.testing.assert_allclose(found.policy[list(policy)], list(policy.values()), atol=2e-4)


@pytest.mark.parametrize(
    "choices",
    [
        {"method": "gumbel", "simulations": 16, "considered": 4},
        {"method": "gumbel", "simulations": 70, "considered": 5, "value_scale": 0.05},
        {"method": "puct", "simulations": 70},
        {"method": "puct", "simulations": 70, "c_puct": 5.0, "unvisited": "draw"},
    ],
)
def test_the_compiled_search_agrees_with_a_plain_one(choices):
    rules, rng = Rules(6, 6, 4), np.random.default_rng(0)
    settings, games = (
        config.Search(random_symmetry=False, solver=False, **choices),
        list(quiet_games(rules, 20, rng)),
    )
    searches = BatchedSearch(
        rules, settings, len(games), STONES, rng, exploration=config.SelfPlay(dirichlet_weight=0)
    )
    for slot, game in enumerate(games):
        searches.start(slot, game)
    run(searches, Hashed())
    for slot, game in enumerate(games):
        found, root = searches.take_result(slot), plain_search.Node(game, Hashed())
        assert_same(found, *plain_search.search(root, Hashed(), settings, searches.trees.noise[slot]))
        assert found.simulations == settings.simulations
    assert searches.evaluations < len(games) * (settings.simulations + 1)  # The rules answered some.


def test_a_kept_subtree_goes_on_as_the_plain_one_does():
    rules, rng = Rules(7, 7), np.random.default_rng(0)
    settings = config.Search(
        method="puct", simulations=50, keep_subtree=True, random_symmetry=False, solver=False
    )
    searches = BatchedSearch(rules, settings, 1, STONES, rng, exploration=config.SelfPlay(dirichlet_weight=0))
    game = Game(rules)
    root = plain_search.Node(Game(rules), Hashed())
    for ply in range(4):
        searches.start(0, game, follows_last=ply > 0)
        run(searches, Hashed())
        found = searches.take_result(0)
        assert_same(found, *plain_search.search(root, Hashed(), settings, None))
        game.play(found.move)
        root = root.children[found.move]
        assert root.visits > 1


def test_dirichlet_noise_has_the_stated_mean():
    rules, rng = Rules(5, 5), np.random.default_rng(0)
    settings = config.Search(method="puct", simulations=1, random_symmetry=False)
    searches = BatchedSearch(rules, settings, 2000, STONES, rng, exploration=config.SelfPlay())
    for slot in range(2000):
        searches.start(slot, Game(rules))
    run(searches, Hashed())
    priors, clean = searches.trees.priors[:, 0], plain_search.softmax(Hashed()(Game(rules))[0])
    np.testing.assert_allclose(priors.mean(0), 0.75 * clean + 0.25 / 25, atol=2e-3)
    assert priors.std(0).mean() == pytest.approx(0.25 * np.sqrt(0.04 * 0.96 / 8.5), rel=0.05)


@pytest.mark.parametrize("solver", [False, True])
@pytest.mark.parametrize("method", ["gumbel", "puct"])
@pytest.mark.parametrize(
    ("own", "other", "good"),
    [
        ("a1b1c1d1", "f6g7h5j9", "e1"),  # Five, from a corner.
        ("k3k4k6k7", "b2b3b4b5", "k5"),  # A win comes before a block.
        ("f6g7c3h3", "k11j11i11h11", "g11"),  # A block along the edge.
        ("f6g7c9h3", "a5b4c3e1", "d2"),  # A block on a short diagonal.
        ("d1e1f1", "f6h9b7", "c1g1"),  # An open four along the edge.
        ("a2a3a4b1c1d1", "a6f1f6h9j3c9", "a1"),  # Two fours at once, in the corner.
        ("f6h9c8", "k4k5k6", "k3k7"),  # An open three along the edge must be stopped.
    ],
)
def test_an_untrained_search_finds_forced_wins_and_blocks(solver, method, own, other, good):
    settings = config.Search(
        method=method, simulations=1500, considered=121, c_puct=5.0, unvisited="draw", solver=solver
    )
    game = position(ELEVEN, own, other)
    if (
        good == "k3k7" and not solver
    ):  # Refuting every other move takes 115 x 115 simulations, so leave less room.
        game.stones[(game.stones == 0) & (np.arange(121) % 11 < 9)] = -1
    (move,) = finish(NetworkPlayer(UNTRAINED, settings).choose([game], np.random.default_rng(0)))
    assert move in points(good, ELEVEN)


def test_the_search_follows_the_rule_that_it_is_told():
    def choice(rule, black, white):
        game = black_to_move(Rules(15, 15, 5, rule), black, white)
        settings = config.Search(simulations=450, considered=225)
        (found,) = finish(NetworkPlayer(UNTRAINED, settings).search([game], np.random.default_rng(0)))
        return found

    (centre,) = points("h8", Rules(15, 15))
    assert choice(0, "e8f8g8i8j8", "d8").move == centre
    assert choice(STANDARD, "e8f8g8i8j8", "d8").value < 0.5
    assert choice(0, "e8f8g8h5h6h7", "d8h4").move == centre
    assert choice(RENJU, "e8f8g8h5h6h7", "d8h4").policy[centre] == 0
    trapped = choice(RENJU, "f8g8h6h7m13", "i9j10k11l12")  # The only block is a double three.
    assert trapped.move != centre and trapped.value == -1


def test_no_player_makes_a_forbidden_move_on_a_crowded_board():
    rules, rng, tempted = Rules(9, 9, 5, RENJU), np.random.default_rng(0), 0
    players = (
        NetworkPlayer(UNTRAINED, config.Search(simulations=4)),
        RolloutPlayer(60),
        ClassicalPlayer(nodes=50),
    )
    for _ in range(60):
        game = black_to_move(rules, "", "")
        game.stones[:] = rng.choice([0, 1, 2], 81, p=[0.6, 0.3, 0.1])
        tempted += sum(bool(game.forbidden(int(point))) for point in np.flatnonzero(game.stones == 0))
        for player in players:
            (move,) = finish(player.choose([game], rng))
            assert not game.stones[move] and not game.forbidden(move)
    assert tempted > 100


def test_more_playouts_beat_fewer():
    rules, rng = Rules(7, 7, 4), np.random.default_rng(0)
    match = Match.from_openings(partial(Game, rules), [random_opening(rules, rng) for _ in range(10)])
    while not match.over:
        finish(match.advance(RolloutPlayer(1000), RolloutPlayer(20), rng))
    assert Tally.of(match.results()).score >= 0.9
