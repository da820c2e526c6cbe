"""AlphaZero knows nothing of Gomoku."""

import functools

import numpy as np

import hpcrl
from hpcrl.alphazero.experience import Games
from hpcrl.runtime.store.models import read_model
from tests import launch
from tests.alphazero import nim


@functools.cache
def wins(pile, move):
    """Tell by brute force whether a move wins."""
    left = pile - move - 1
    return left <= 0 or any(wins(left, later) for later in range(3)) == (move == 2)


def mistakes(weights):
    policy = weights["weight"][: nim.ACTIONS].argmax(0)
    winnable = [pile for pile in range(1, nim.PILE + 1) if any(wins(pile, move) for move in range(3))]
    return sum(not wins(pile, int(policy[pile])) for pile in winnable)


def test_a_game_with_extra_turns_is_solved_and_an_untrained_network_fails(tmp_path):
    hpcrl.train(nim.APP, {"run.dir": tmp_path})
    assert mistakes(read_model(tmp_path).model["weights"]) == 0
    assert mistakes(nim.Networks().new().weights) > 2
    assert max(row.get("monitor/score", 0) for row in launch.metrics(tmp_path)) > 0.7


def test_a_value_target_changes_sign_only_when_the_turn_passes():
    state = nim.State([2, 0, 2, 2, 1, 1])
    games = Games.of([(state, np.ones((6, 3)))], 3)
    assert (state.movers, state.outcome) == ([0, 0, 1, 1, 1, 0], 1)
    assert games.value_targets(1.0).tolist() == [1, 1, -1, -1, -1, 1]
