"""The search and the network for any game, against brute force and against each other."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from examples.connect_three import ConnectThree
from hpcrl.alphazero.games.config import BoardGameConfig, Search
from hpcrl.alphazero.games.networks.colours import colour_exchange
from hpcrl.alphazero.games.networks.module import PolicyValueNetwork
from hpcrl.alphazero.games.players import RandomPlayer, RolloutPlayer, network_player
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.learning.batches import make_batch
from hpcrl.alphazero.match import Match
from hpcrl.alphazero.scores import Tally
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.runner import resolve
from tests.alphazero.brute_force import Solver

BOXES = "dots_and_boxes(num_rows=2,num_cols=2)"
LARGE_GAMES = [pytest.param(name, marks=pytest.mark.slow) for name in ("chess", "hive")]


def game_of(game_id, **settings):
    config = resolve.build(BoardGameConfig, {"game.id": game_id, **settings})
    return BoardGame(config), config


def lively(snapshot):
    rng = np.random.default_rng(0)
    weights = {
        name: w + rng.normal(0, 0.03, w.shape).astype(np.float32) for name, w in snapshot.weights.items()
    }
    return replace(snapshot, weights=weights)


def searched(game_id, plies, **settings):
    """Return the true values of 40 positions for their movers, the search's, and those of its moves."""
    game, _ = game_of(game_id, **{"network.blocks": 1, "network.channels": 8})
    rng, solver = np.random.default_rng(0), Solver(game_id)
    states = [game.new_state(game.random_opening(plies, rng)) for _ in range(40)]
    network = game.networks.inference(game.networks.new(), "cpu", 1)
    results = finish(network_player(network, game.encoding, Search(**settings)).search(states, rng))
    signs = np.array([-1 if state.player else 1 for state in states])
    truth = signs * [solver.value(state.position) for state in states]
    after = [solver.value(s.position.child(result.move)) for s, result in zip(states, results, strict=True)]
    assert len(set(truth)) == 3
    return truth, np.array([result.value for result in results]), signs * after


@pytest.mark.parametrize("method", ["gumbel", "puct"])
@pytest.mark.parametrize(("game_id", "plies"), [(BOXES, 7), ("tic_tac_toe", 4)])
def test_values_and_moves_agree_with_brute_force(game_id, plies, method):
    truth, values, of_moves = searched(game_id, plies, method=method, simulations=2000)
    np.testing.assert_equal(of_moves, truth)
    np.testing.assert_allclose(values, truth, atol=0.05)


def test_without_proofs_the_means_round_to_it_and_a_short_searchs_do_not():
    for simulations, agrees in ((2000, True), (4, False)):
        truth, values, _ = searched(BOXES, 7, solver=False, simulations=simulations)
        assert (values.round() == truth).all() == agrees


@pytest.mark.parametrize("game_id", ["othello", "connect_four", "oware"])
def test_onnx_and_a_grown_network_answer_as_torch_does(game_id):
    game, _ = game_of(game_id)
    snapshot, rng = lively(game.networks.new()), np.random.default_rng(0)
    inputs = game.encoding.inputs([game.random_opening(plies, rng) for plies in range(8)])
    with torch.no_grad():
        expected = PolicyValueNetwork(snapshot)(torch.from_numpy(inputs))
    assert game.networks.grown(snapshot, 999_999) is None and float(expected[1].std()) > 1e-3
    deeper = game.networks.grown(snapshot, 2_000_000)
    wider, first = game.networks.grown(deeper, 2_000_000), snapshot.architecture
    assert wider.architecture == first | {"blocks": first["blocks"] + 2, "channels": 1.5 * first["channels"]}
    assert game.networks.grown(wider, 2_000_000) is None
    for some in (snapshot, deeper, wider):
        for found, wanted in zip(
            game.networks.inference(some, "cpu", 1).submit(inputs).result(), expected, strict=True
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


class SignedThree(ConnectThree):
    def observation(self):
        return self.board[None]


@pytest.mark.parametrize(
    ("game_id", "exchanged"),
    [
        ("connect_four", [0, 2, 1, 3]),
        ("breakthrough", [0, 2, 1, 3]),
        ("othello", [0, 1, 2, 3, 4]),  # These two show the mover's pieces first already.
        ("examples.connect_three:ConnectThree", [0, 1, 2]),
        (f"{__name__}:SignedThree", [0, -1]),
    ],
)
def test_the_planes_of_the_two_colours_are_paired(game_id, exchanged):
    exchange = colour_exchange(game_of(game_id)[0].encoding)
    assert (exchange @ np.arange(len(exchange))).tolist() == exchanged


def test_a_stated_size_never_grows():
    game, _ = game_of("tic_tac_toe", **{"network.blocks": 2, "network.channels": 8})
    assert game.networks.grown(game.networks.new(), 10**9) is None


def test_a_turned_example_is_that_of_the_turned_game():
    game, _ = game_of("tic_tac_toe")
    moves, policy = [0, 5, 1], np.arange(9, dtype=np.float32)[None]
    inputs, legal = game.encoding.encode([game.new_state(moves).position])
    rows = {"inputs": inputs, "legal": legal, "policy": policy, "result": np.zeros(1)}
    seen = set()
    for symmetry in range(8):
        batch = make_batch(game, rows, np.array([symmetry]))
        turned = [batch.policies[0].tolist().index(move) for move in moves]
        np.testing.assert_equal(batch.inputs.numpy(), game.encoding.inputs([turned]))
        assert set(np.flatnonzero(batch.illegal[0])) == set(turned)
        seen.add(tuple(turned))
    assert len(seen) == 8


def test_the_search_turns_the_networks_answer_back():
    game, _ = game_of("tic_tac_toe", **{"search.solver": False})
    for seed in range(12):
        search = game.search(1, np.random.default_rng(seed), simulations=1)
        search.start(0, game.new_state([0, 1, 2, 3, 7, 6, 4]))
        while not search.finished():  # This network likes the edges' middles, and only 5 is such a free one.
            inputs = search.select_leaves()
            logits = 9 * inputs[:, -1].reshape(-1, 9) * (np.arange(9) % 2) - 3
            search.expand(logits.astype(np.float32), np.zeros(len(inputs), np.float32))
        assert search.take_result(0).policy[5] > 0.99


@pytest.mark.parametrize("game_id", [BOXES, "mancala", "go(board_size=4)", "gomoku(size=7)", *LARGE_GAMES])
def test_self_play_stores_legal_policies_for_any_shape_of_game(game_id):
    game, config = game_of(game_id, **{"network.blocks": 1, "network.channels": 4, "search.simulations": 2})
    play = SelfPlay(game, config, 2, np.random.default_rng(0))
    play.fill(2)
    network = game.networks.inference(game.networks.new(), "cpu", 1)
    while not (games := play.take_finished()):
        play.step(network)
    rows = games.positions(game)
    np.testing.assert_allclose((rows["policy"] * rows["legal"]).sum(1), 1, atol=0.01)


def test_the_rollout_player_of_a_users_game_beats_random_moves():
    game, _ = game_of("examples.connect_three:ConnectThree")
    match, rng = Match(game.new_state() for _ in range(16)), np.random.default_rng(0)
    while not match.over:
        finish(match.advance(RolloutPlayer(game.encoding, 40), RandomPlayer(), rng))
    assert Tally.of(match.results()).score > 0.85
