"""A second game for `hpcrl.alphazero`, in plain Python, whose turns do not alternate.

Players take one to three counters from a pile, and whoever takes the last wins. Taking three earns another
turn. The search looks one move ahead.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from hpcrl.alphazero import config, placement
from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn.optim import load_weights, weights_of
from hpcrl.rl.inference import TorchInference
from hpcrl.runtime.application import Application
from hpcrl.runtime.settings import Config, RunSettings

PILE, ACTIONS, ONE_HOT = 14, 3, np.eye(15, dtype=np.float32)


class State:
    def __init__(self, moves=()):
        self.pile, self.player, self.moves, self.movers, self.outcome = PILE, 0, [], [], None
        for move in moves:
            self.play(int(move))

    def play(self, move):
        self.moves.append(move)
        self.movers.append(self.player)
        self.pile = max(0, self.pile - move - 1)
        if not self.pile:
            self.outcome = 1 - 2 * self.player
        elif move != 2:
            self.player = 1 - self.player


class Search:
    def __init__(self, rng, explore):
        self.rng, self.explore, self.evaluations = rng, explore, 0
        self.piles, self.results = {}, {}

    def start(self, slot, state, follows_last=False):
        self.piles[slot] = state.pile

    def select_leaves(self):
        self.after = np.maximum(0, np.array(list(self.piles.values()))[:, None] - [1, 2, 3])
        self.evaluations += self.after.size
        return ONE_HOT[self.after.ravel()]

    def expand(self, logits, values):
        worths = np.where(self.after, values.reshape(-1, ACTIONS) * [-1, -1, 1], 1)
        for slot, worth in zip(self.piles, worths, strict=True):
            best = int(worth.argmax())
            move = int(self.rng.integers(ACTIONS)) if self.explore and self.rng.random() < 0.2 else best
            self.results[slot] = SearchResult(move, worth[best], ONE_HOT[best, :ACTIONS], ACTIONS, False)
        self.piles = {}

    def finished(self):
        return list(self.results)

    def take_result(self, slot):
        return self.results.pop(slot)

    def state(self):
        return {}


class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(PILE + 1, ACTIONS + 1, bias=False)
        torch.nn.init.zeros_(self.weight)

    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs[:, :ACTIONS], outputs[:, ACTIONS].tanh()

    def hidden_matrices(self):
        return []


@dataclass(frozen=True)
class RandomOpponent:
    rating, work = 0, 0

    def player(self):
        return self

    def choose(self, games, rng):
        yield
        return rng.integers(ACTIONS, size=len(games)).tolist()

    def metrics(self):
        return {}


class Encoding:
    symmetries = 1
    columns: ClassVar = {"pile": ((), np.int64)}

    def inputs(self, openings):
        return ONE_HOT[[State(moves).pile for moves in openings]]

    def positions(self, games, kept):
        played = np.split(games.moves, np.cumsum(games.lengths)[:-1])
        piles = [State(moves[:n]).pile for moves in played for n in range(len(moves))]
        return {"pile": np.array(piles)[kept]}

    def examples(self, rows, symmetries):
        return ONE_HOT[rows["pile"]], rows["policy"], np.zeros(rows["policy"].shape, np.float32)

    def permutations(self):
        return np.arange(len(ONE_HOT[0]))[None], np.arange(ACTIONS)[None]


class Networks:
    def new(self):
        return Snapshot({}, weights_of(Network()))

    def grown(self, snapshot, steps):
        return None

    def cost(self, snapshot):
        return 60

    def learning_rate(self, snapshot):
        return 0.03

    def module(self, snapshot):
        load_weights(network := Network(), snapshot.weights)
        return network

    def inference(self, snapshot, device, threads):
        return TorchInference(self.module(snapshot))


class Ladder:
    first = RandomOpponent

    def after(self, level, tally):
        return level


class Nim:
    app, actions = "nim", ACTIONS
    encoding, networks, ladder = Encoding(), Networks(), Ladder()
    new_state = State

    def __init__(self, config):
        self.description = {"pile": PILE}

    def selfplay_opening(self, rng):
        return rng.integers(ACTIONS, size=rng.integers(3)).tolist()

    candidate_opening = selfplay_opening

    def may_agree_draw(self, state):
        return False

    def search(self, slots, rng, simulations=None, explore=False):
        return Search(rng, explore)

    def recorded_games(self):
        return None


class NimConfig(Config):
    game_class: ClassVar[str] = "tests.alphazero.nim:Nim"

    run: RunSettings = RunSettings(steps=8000, threads=1)
    search: config.Search = config.Search()
    selfplay: config.SelfPlay = config.SelfPlay(games=8)
    replay: config.Replay = config.Replay(window=1000, start=100, value_lambda=0)
    trainer: config.Trainer = config.Trainer(publish_every=10)
    gate: config.Gate = config.Gate(max_pairs=16)
    monitor: config.Monitor = config.Monitor()


APP = Application("nim", "Nim.", NimConfig, placement.ROLES, lambda *given: placement.plan(*given, 1))
