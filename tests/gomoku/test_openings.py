import numpy as np
import pytest

from hpcrl.alphazero.match import Match
from hpcrl.alphazero.openings import balanced_openings
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import RENJU, Rules
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import ClassicalPlayer
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.openings import local_opening
from hpcrl.gomoku.trained import playing_config
from hpcrl.gomoku.training import Gomoku
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from tests import launch


@pytest.mark.parametrize("rules", [Rules(5, 5, 3), Rules(6, 6, 4), Rules(15, 15, 5, RENJU)])
def test_local_openings_are_legal_and_reach_every_point(rules):
    rng = np.random.default_rng(0)
    games = [Game(rules, local_opening(rules, rng)) for _ in range(5000)]
    assert all(game.outcome is None for game in games)
    assert {move for game in games for move in game.moves} == set(range(rules.area))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_self_play_begins_its_share_of_games_from_openings_that_it_does_not_learn_from(share):
    settings = {"board.size": 6, "board.connect": 4, "network.channels": 4, "search.simulations": 1}
    settings |= {"selfplay.balanced": share, "selfplay.opening_stones": 0, "replay.obvious": 1}
    config = resolve.build(GomokuConfig, settings)
    network = inference_for(untrained(config.network, 0))
    play = SelfPlay(Gomoku(config), config, 4, np.random.default_rng(0))
    play.fill(4)
    for _ in range(1500):
        play.step(network)
    games = play.take_finished()
    first_policies = games.policies[games.plies() == 0]
    assert len(first_policies) > 200
    assert np.mean(~first_policies.any(1)) == pytest.approx(share, abs=0.1)


@pytest.mark.slow
def test_balanced_openings_decide_fewer_games_than_random_ones():
    """An opening that decides its game gives the same winner when other engines play it again."""
    saved, rng = read_model(launch.ROOT / "tests/gomoku/trained.h5"), np.random.default_rng(0)
    game = Gomoku(playing_config(GomokuConfig, saved, {"board.size": 15}))

    def outcomes(openings, nodes):
        match, player = Match(map(game.new_state, openings)), ClassicalPlayer(nodes=nodes)
        while not match.over:
            finish(match.advance(player, player, rng))
        return np.array([state.outcome for state in match.games])

    balanced = balanced_openings(game, inference_for(Snapshot.of_model(saved.model)), 200, rng)
    random = [game.candidate_opening(rng) for _ in range(200)]
    agreements = [
        np.mean(outcomes(openings, 200) * outcomes(openings, 600)) for openings in (balanced, random)
    ]
    assert agreements[0] + 0.1 < agreements[1]
