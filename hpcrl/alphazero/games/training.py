"""A board game as `hpcrl.alphazero` trains it. The methods are described in `alphazero.game.Game`."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero import game
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import Floats
from hpcrl.alphazero.games import weights as network_weights
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.alphazero.games.encoding import encoder_of
from hpcrl.alphazero.games.onnx_model import inference_for
from hpcrl.alphazero.games.players import RandomPlayer
from hpcrl.alphazero.games.rules import load_rules
from hpcrl.alphazero.games.rules.base import State, positions_before, random_move, sample_games
from hpcrl.alphazero.games.search import BatchedSearch
from hpcrl.alphazero.match import CLIMBING_SCORE
from hpcrl.alphazero.scores import Tally
from hpcrl.rl.inference import Inference, Weights
from hpcrl.rl.replay import Rows

RATE_TIMES_CHANNELS, DENSE_RATE_TIMES_CHANNELS = 0.06, 0.25
SEARCH_COST = 300_000  # What the rest of a simulation is worth in multiplications.
OPENING_SHARE, LONGEST_OPENING = 1 / 4, 12  # Of the moves of a random game.


@dataclass(frozen=True)
class RandomLevel:
    """The foot of the monitor's ladder. Above it are the run's own networks."""

    rating = 0.0

    def player(self) -> RandomPlayer:
        return RandomPlayer()

    def metrics(self) -> dict[str, int]:
        return {}

    def __str__(self) -> str:
        return "random moves"


class BoardGame(game.Game):
    def __init__(self, config: BoardGameConfig) -> None:
        self._config, self.rules = config, load_rules(config.game.id)
        encoder = self.encoder = encoder_of(self.rules)
        self.actions, self.symmetries = self.rules.actions, len(encoder.input_orders)
        self.description = {"game": config.game.id}
        self.columns = {
            "inputs": (encoder.input_orders.shape[1:], encoder.stored_type),
            "legal": ((self.actions,), np.bool_),
        }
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

    def inputs(self, openings: Sequence[Sequence[int]]) -> Floats:
        inputs, _ = self.encoder.encode([self.new_state(moves).position for moves in openings])
        return inputs.reshape(-1, *self.encoder.shape)

    def may_agree_draw(self, state: State) -> bool:
        return False

    def search(
        self, slots: int, rng: np.random.Generator, *, simulations: int | None = None, explore: bool = False
    ) -> BatchedSearch:
        config = self._config
        settings = config.search.model_copy(update={"simulations": simulations or config.search.simulations})
        return BatchedSearch(self.encoder, settings, slots, rng, config.selfplay if explore else None)

    def positions(self, games: Games, kept: NDArray[np.bool_]) -> Rows:
        played = np.split(games.moves, np.cumsum(games.lengths)[:-1])
        positions = (
            position for moves in played for position in positions_before(self.rules, moves.tolist())
        )
        inputs, legal = self.encoder.encode(list(itertools.compress(positions, kept)))
        return {"inputs": inputs, "legal": legal}

    def examples(self, rows: Rows, symmetries: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
        inputs = np.take_along_axis(rows["inputs"], self.encoder.input_orders[symmetries], axis=1)
        actions = self.encoder.action_orders[symmetries]
        policies, legal = (np.take_along_axis(rows[name], actions, axis=1) for name in ("policy", "legal"))
        return inputs.reshape(-1, *self.encoder.shape), policies, ~legal

    def permutations(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.encoder.input_orders, self.encoder.action_orders

    def recorded_games(self) -> None:
        return None

    def starting_weights(self) -> Weights:
        return network_weights.starting_weights(self._config, self.encoder)

    def grown(self, weights: Weights, steps: int) -> Weights | None:
        return network_weights.grown_weights(weights, self._config, self.encoder, steps)

    def cost(self, weights: Weights) -> float:
        return SEARCH_COST + network_weights.multiplications(weights)

    def learning_rate(self, weights: Weights) -> float:
        times_channels = RATE_TIMES_CHANNELS if len(self.encoder.shape) == 3 else DENSE_RATE_TIMES_CHANNELS
        return times_channels / len(weights["stem.bias"])

    def network(self, weights: Weights) -> Any:
        from hpcrl.alphazero.games.network import PolicyValueNetwork

        return PolicyValueNetwork(network_weights.require_fit(weights, self.encoder))

    def inference(self, weights: Weights, device: str, threads: int) -> Inference:
        return inference_for(network_weights.require_fit(weights, self.encoder), device, threads)

    def first_level(self, saved: Mapping[str, Any]) -> RandomLevel:
        return RandomLevel()

    def next_level(self, level: RandomLevel, tally: Tally) -> RandomLevel | None:
        return None if tally.score >= CLIMBING_SCORE else level


def compile_kernels(config: BoardGameConfig) -> None:
    """Check the game, and compile the search by making one simulation."""
    board_game = BoardGame(config)
    search = board_game.search(1, np.random.default_rng(0), simulations=1)
    search.start(0, board_game.new_state())
    while not search.finished():
        count = len(search.select_leaves())
        search.expand(np.zeros((count, board_game.actions), np.float32), np.zeros(count, np.float32))
    search.take_result(0)
