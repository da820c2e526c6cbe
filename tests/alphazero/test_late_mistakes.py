"""A user's game that goes wrong, or changes, only where random play never gets."""

import copy
import random
import sys

import numpy as np
import pytest
import torch

import hpcrl
from hpcrl.alphazero.games.commands import contests
from hpcrl.alphazero.games.networks.module import PolicyValueNetwork
from hpcrl.runtime.errors import Fault, UsageError
from tests.alphazero.test_board_games import train
from tests.alphazero.test_search import game_of, lively

LATE = 7
WAY = r"The moves so far were \[0, 1, 2, 3, 0, 1, 2"


class Tightrope:
    """One move of four is safe, and any other loses."""

    actions, length = 4, 10

    def __init__(self):
        self.step, self.player, self.result, self.marks = 0, 0, None, [0.0]

    def legal_actions(self):
        return range(4)

    def play(self, action):
        if action != self.step % 4:
            self.result = 1 if self.player else -1
        self.step, self.player = self.step + 1, 1 - self.player

    def outcome(self):
        return 0 if self.result is None and self.step == self.length else self.result

    def observation(self):
        return [*np.eye(self.length + 1)[self.step], *self.marks]


def late(method, instead):
    def changed(self, *given):
        is_late = self.step >= LATE and self.result is None
        return (instead if is_late else getattr(Tightrope, method))(self, *given)

    return {method: changed}


def define(monkeypatch, changes):
    monkeypatch.setattr(sys.modules["__main__"], "Late", type("Late", (Tightrope,), changes), False)
    return "__main__:Late"


def by_chance(self, action):
    self.marks[0] = random.random()
    Tightrope.play(self, action)


def in_place(self, action):
    self.marks[0] += self.step >= LATE
    Tightrope.play(self, action)


MISTAKES = {
    "legal_actions is empty": late("legal_actions", lambda self: []),
    "legal_actions must give numbers from 0 to 3, not 4": late("legal_actions", lambda self: [3, 4]),
    "legal_actions must give numbers from 0 to 3, not 2.5": late("legal_actions", lambda self: [2.5]),
    "outcome must be None, or 1, 0 or -1 for player 0, not 0.5": late("outcome", lambda self: 0.5),
    "observation must be finite": late("observation", lambda self: [np.inf] * 12),
    "observation changed its shape": late("observation", lambda self: [1]),
    "player must be 0 or 1": late("play", lambda self, action: setattr(self, "player", 2)),
    "play raised KeyError": late("play", lambda self, action: {}[action]),
    "play gave two results": late("play", by_chance),
    "copy must share nothing": {"copy": lambda self: copy.copy(self), "play": in_place},
}


@pytest.mark.parametrize(("message", "changes"), MISTAKES.items(), ids=MISTAKES)
def test_a_match_names_the_method_and_the_moves(message, changes, monkeypatch):
    settings = {"game.id": define(monkeypatch, changes), "opening_moves": 0, "games": 10, "run.threads": 1}
    game_of(settings["game.id"])  # The random games at start-up find nothing.
    with pytest.raises(UsageError, match=f"Late: {message}.*{WAY}"):
        contests.match("untrained", "untrained", settings)


def test_so_does_self_play(tmp_path, monkeypatch, capfd):
    settings = {"game.id": define(monkeypatch, MISTAKES["legal_actions is empty"]), "search.simulations": 32}
    with pytest.raises((Fault, RuntimeError), match=f"legal_actions is empty.*{WAY}"):
        train(tmp_path, settings)


def test_an_input_that_grows_large_late_neither_overflows_nor_swamps_the_network(monkeypatch):
    game, _ = game_of(define(monkeypatch, late("observation", lambda self: [1e6] + [0] * 11)))
    inputs, snapshot = game.encoding.inputs([[0, 1], [0, 1, 2, 3, 0, 1, 2]]), lively(game.networks.new())
    assert inputs.astype(game.encoding.columns["inputs"][1]).max() == 1e6
    logits, _ = game.networks.inference(snapshot, "cpu", 1).submit(inputs).result()
    with torch.no_grad():
        np.testing.assert_allclose(
            logits, PolicyValueNetwork(snapshot)(torch.from_numpy(inputs))[0], atol=1e-4
        )
    assert abs(logits[1]).max() < 100 * abs(logits[0]).max()


def test_a_resume_refuses_a_game_of_another_shape(tmp_path, monkeypatch):
    train(tmp_path, {"game.id": define(monkeypatch, {}), "run.steps": 100, "gate.last_seconds": 0})
    define(monkeypatch, {"length": 12})
    with pytest.raises(UsageError, match="Use the game that it was trained on"):
        hpcrl.train("alphazero", {"run.dir": tmp_path, "run.steps": 1000})
