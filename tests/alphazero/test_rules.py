"""OpenSpiel's games and the user's own: which are taken, which are refused, and their symmetries."""

import random
import sys

import numpy as np
import pyspiel
import pytest

from examples.connect_three import ConnectThree
from hpcrl.alphazero.games.rules import load_rules
from hpcrl.runtime.errors import UsageError
from tests import launch


@pytest.mark.parametrize(
    ("game_id", "reason"),
    [
        ("backgammon", "has chance moves"),
        ("phantom_ttt", "hides information"),
        ("matrix_rps", "is not played in turns"),
        ("cliff_walking", "has 1 player, and is not zero-sum"),
        ("chinese_checkers(players=3)", "has 3 players"),
        ("nim(pile_sizes=1;0)", "never offers a choice"),
        ("connect_for", "Did you mean connect_four"),
        ("hex(size=7)", "board_size"),
        ("hex(board_size=7", "cannot be loaded"),
        ("go(board_size=21)", "cannot be loaded"),
        ("chess(chess960=true)", "has chance moves"),
        ("misere(game=efg_game(filename=README.md))", "reads a file"),
        ("python_kuhn_poker", "hides information"),
        ("os:abort", "is not a class"),
        ("pathlib:Path", "has no method legal_actions"),
        ("hpcrl.ncnes.__main__:Game", "names a program"),
        ("examples.connect_three:Connect", "It defines ConnectThree"),
    ],
)
def test_another_kind_of_game_is_refused(game_id, reason):
    with pytest.raises(UsageError, match=reason):
        load_rules(game_id)


@pytest.mark.slow
def test_a_refusal_is_one_line_and_leaves_nothing(tmp_path):
    result = launch.run("hpcrl", "alphazero", "game.id=pig", f"run.dir={tmp_path / 'run'}", ranks=2, expect=2)
    assert result.stderr.count("has chance moves") == 1 and not list(tmp_path.iterdir())


def test_without_openspiel_the_install_line_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[openspiel\]'"):
        load_rules("y")


@pytest.mark.parametrize(
    ("game_id", "count"),
    [
        ("tic_tac_toe", 8),
        ("connect_four", 2),
        ("connect_four(rows=5,columns=5)", 2),  # A square, but stones fall.
        ("othello", 4),  # The other four change the start.
        ("go(board_size=5)", 8),
        ("breakthrough(rows=5,columns=5)", 1),
        ("mancala", 1),
        ("python_tic_tac_toe", 8),
        ("examples.connect_three:ConnectThree", 2),
    ],
)
def test_symmetries_are_found(game_id, count):
    assert 1 + len(load_rules(game_id).symmetries) == count


def test_a_found_symmetry_turns_games_that_it_was_not_found_on():
    game, rng = pyspiel.load_game("othello"), random.Random(7)
    for order, actions in load_rules("othello").symmetries:
        state, image = game.new_initial_state(), game.new_initial_state()
        while not state.is_terminal():
            np.testing.assert_equal(np.array(state.observation_tensor())[order], image.observation_tensor())
            np.testing.assert_equal(np.array(state.legal_actions_mask())[actions], image.legal_actions_mask())
            state.apply_action(move := rng.choice(state.legal_actions()))
            image.apply_action(actions.tolist().index(move))


def shared_board(self):
    self.board, self.player, self.winner = BOARD, 0, None


def new_game(self, action):
    return type(self)()


BOARD = np.zeros((4, 5), np.int8)
MISTAKES = [
    ("actions must be their number", {"actions": range(5)}),
    ("__init__ raised TypeError", {"__init__": lambda self, size: None}),
    ("__init__ must give every new game the same start", {"__init__": shared_board}),
    ("player must be 0 or 1", {"play": lambda self, action: setattr(self, "player", -1)}),
    ("legal_actions must give numbers from 0 to 4, not 5", {"legal_actions": lambda self: range(1, 6)}),
    ("legal_actions must give numbers", {"legal_actions": lambda self: self.board[0] == 0}),
    ("legal_actions must list actions once", {"legal_actions": lambda self: [1] * 5}),
    ("legal_actions is empty", {"outcome": lambda self: None}),
    ("outcome must be None until", {"outcome": lambda self: 0}),
    ("outcome must be None, or 1, 0 or -1", {"outcome": lambda self: "X" if self.winner else None}),
    ("outcome is still None", {"play": lambda self, action: None}),
    ("play raised IndexError.*test_rules.py", {"play": lambda self, action: [][action]}),
    ("play must change the game", {"play": new_game}),
    ("play gave two results", {"play": lambda self, action: self.board.put(random.randrange(5, 20), 1)}),
    ("copy must share nothing", {"copy": lambda self: self}),
    ("copy must return an equal game", {"copy": lambda self: type(self)()}),
    ("observation changed its shape", {"observation": lambda self: [0, *np.flatnonzero(self.board)]}),
    ("observation must be finite", {"observation": lambda self: [np.nan]}),
    ("symmetries must only reorder", {"symmetries": lambda self, seen, policy: [(-seen, policy)]}),
    ("symmetries gives a pair", {"symmetries": lambda self, seen, policy: [(seen[:, ::-1], policy)]}),
    ("symmetries gives a pair", {"symmetries": lambda self, seen, policy: [(seen[..., ::-1], policy)]}),
]


@pytest.mark.parametrize(("message", "changes"), MISTAKES, ids=[message for message, _ in MISTAKES])
def test_the_method_that_misbehaves_is_named(message, changes, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Broken", type("Broken", (ConnectThree,), changes), False)
    with pytest.raises(UsageError, match=f"game.id=__main__:Broken: {message}"):
        load_rules("__main__:Broken")


def test_the_example_is_openspiels_connect_four_on_a_small_board():
    game, rng = pyspiel.load_game("connect_four(rows=4,columns=5,x_in_row=3)"), random.Random(0)
    for _ in range(100):
        theirs, ours = game.new_initial_state(), ConnectThree()
        while not theirs.is_terminal():
            assert ours.outcome() is None and ours.legal_actions() == theirs.legal_actions()
            theirs.apply_action(move := rng.choice(theirs.legal_actions()))
            ours.play(move)
        assert ours.outcome() == theirs.returns()[0]
