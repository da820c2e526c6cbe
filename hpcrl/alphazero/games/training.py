"""A board game as `hpcrl.alphazero` trains it. The methods are described in `alphazero.game.Game`."""

import statistics
from collections.abc import Iterable

import numpy as np

from hpcrl.alphazero import game
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.alphazero.games.encoding import Encoder, encoder_of
from hpcrl.alphazero.games.ladder import RandomLadder
from hpcrl.alphazero.games.networks.factory import ResidualNetworks
from hpcrl.alphazero.games.rules import load_rules
from hpcrl.alphazero.games.rules.base import State, random_move, sample_games
from hpcrl.alphazero.games.search import BatchedSearch
from hpcrl.nn import newton_schulz

OPENING_SHARE, LONGEST_OPENING = 1 / 4, 12  # Of the moves of a random game.


class BoardGame(game.Game):
    app = "alphazero"
    encoding: Encoder

    def __init__(self, config: BoardGameConfig) -> None:
        self._config, self.rules = config, load_rules(config.game.id)
        self.actions, self.description = self.rules.actions, {"game": config.game.id}
        self.encoding = encoder_of(self.rules)
        self.networks = ResidualNetworks(config, self.encoding)
        self.ladder = RandomLadder()
        length = statistics.median(map(len, sample_games(self.rules)))
        self._longest_opening = max(1, min(LONGEST_OPENING, round(OPENING_SHARE * length)))

    def new_state(self, moves: Iterable[int] = ()) -> State:
        return State(self.rules.start(), moves)

    def selfplay_opening(self, rng: np.random.Generator) -> list[int]:
        return self.random_opening(int(rng.integers(self._longest_opening + 1)), rng)

    def candidate_opening(self, rng: np.random.Generator) -> list[int]:
        return self.random_opening(1 + int(rng.integers(self._longest_opening)), rng)

    def random_opening(self, length: int, rng: np.random.Generator) -> list[int]:
        """Return so many random moves, or those before one that would end the game."""
        state = self.new_state()
        while len(state.moves) < length and state.outcome is None:
            state.play(random_move(state.position, rng))
        return state.moves if state.outcome is None else state.moves[:-1]

    def may_agree_draw(self, state: State) -> bool:
        return False

    def search(
        self, slots: int, rng: np.random.Generator, *, simulations: int | None = None, explore: bool = False
    ) -> BatchedSearch:
        config = self._config
        settings = config.search.model_copy(update={"simulations": simulations or config.search.simulations})
        return BatchedSearch(self.encoding, settings, slots, rng, config.selfplay if explore else None)

    def recorded_games(self) -> None:
        return None


def compile_kernels(config: BoardGameConfig) -> None:
    """Check the game, and compile the search by making one simulation."""
    board_game = BoardGame(config)
    search = board_game.search(1, np.random.default_rng(0), simulations=1)
    search.start(0, board_game.new_state())
    while not search.finished():
        count = len(search.select_leaves())
        search.expand(np.zeros((count, board_game.actions), np.float32), np.zeros(count, np.float32))
    search.take_result(0)
    if config.trainer.muon:
        newton_schulz.compile_kernels()
