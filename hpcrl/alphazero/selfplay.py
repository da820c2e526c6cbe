"""Many self-play games, advanced together."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import Game, State
from hpcrl.alphazero.openings import KEPT, balanced_openings
from hpcrl.nn.arrays import Floats
from hpcrl.rl.inference import Future, Inference

# Both sides see a game as level while their values are within this. A narrower band would let a bias of
# the values keep games from ending, and so from correcting it.
LEVEL = 0.2
DRAW_CHANCE = 0.15  # At each level move. Some games go on, so that the network still meets their ends.


class _Played(NamedTuple):
    game: State
    policies: list[Floats]
    values: list[float]
    first_update: int


class SelfPlay:
    """Each game moves on as soon as its own search ends, so every batch is full.

    There is room for `games`, and `fill` begins them. `update` is that of the network in use.
    """

    def __init__(self, game: Game, config: AlphaZeroConfig, games: int, rng: np.random.Generator) -> None:
        self._game, self._rng = game, rng
        self._sampled_moves = config.selfplay.sampled_moves if config.search.method == "puct" else 0
        self._obvious_kept = config.replay.obvious
        self._balanced_share = config.selfplay.balanced
        self._openings: list[list[int]] = []  # Balanced ones that no game has used yet.
        self._no_policy = np.zeros(game.actions, np.float32)
        self._slots, self._per_move = games, sizes.simulations(config.search, 0)
        self.searches = game.search(games, rng, simulations=self._per_move, explore=True)
        self._playing: list[_Played] = []
        self._over: list[_Played] = []
        self._pending: Future | None = None
        self.simulations = self.update = 0

    def fill(self, games: int) -> None:
        """Begin games until there are this many."""
        for slot in range(len(self._playing), min(games, self._slots)):
            self._playing.append(self._new_game(self._game.selfplay_opening(self._rng)))
            self.searches.start(slot, self._playing[slot].game)

    def set_simulations(self, simulations: int) -> None:
        """Search this much for a move. If that is a change, the searches under way begin again."""
        if simulations != self._per_move:
            self._per_move = simulations
            self.searches = self._game.search(self._slots, self._rng, simulations=simulations, explore=True)
            for slot, played in enumerate(self._playing):
                self.searches.start(slot, played.game)

    def step(self, network: Inference) -> None:
        """Take the last batch's outputs, make the moves that are ready, and submit the next batch."""
        self.expand_pending()
        while finished := self.searches.finished():
            for slot in finished:
                self._move(slot, network)
        leaves = self.searches.select_leaves()
        self._pending = network.submit(leaves) if len(leaves) else None

    def expand_pending(self) -> None:
        """Wait for the network's outputs for the last batch, and give them to the searches."""
        if self._pending:
            self.searches.expand(*self._pending.result())
            self._pending = None

    def take_finished(self) -> Games | None:
        over, self._over = self._over, []
        return self._as_arrays(over) if over else None

    def state(self) -> dict[str, Any]:
        playing = vars(self._as_arrays(self._playing))
        return {
            "playing": playing,
            "searches": self.searches.state(),
            "openings": self._openings,
            "simulations": self._per_move,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.set_simulations(state["simulations"])
        saved = Games(**state["playing"])
        ends, columns = np.cumsum(saved.lengths).tolist(), (saved.moves, saved.policies, saved.values)
        updates = saved.first_updates.tolist()
        parts = (np.split(column, ends)[:-1] for column in columns)
        self._playing = [
            _Played(self._game.new_state(moves), list(policies.astype(np.float32)), values.tolist(), update)
            for moves, policies, values, update in zip(*parts, updates, strict=True)
        ]
        self._openings = list(state["openings"])
        self.searches.restore(state["searches"])

    def _as_arrays(self, played: Sequence[_Played]) -> Games:
        values = [value for one in played for value in one.values]
        return Games.of(
            [(one.game, one.policies) for one in played],
            self._game.actions,
            values,
            [one.first_update for one in played],
        )

    def _next_opening(self, network: Inference) -> list[int]:
        if not self._balanced_share or self._rng.random() >= self._balanced_share:
            return self._game.selfplay_opening(self._rng)
        if not self._openings:
            self._openings = balanced_openings(self._game, network, KEPT, self._rng)
        return self._openings.pop()

    def _new_game(self, opening: list[int]) -> _Played:
        return _Played(
            self._game.new_state(opening),
            [self._no_policy] * len(opening),
            [math.nan] * len(opening),
            self.update,
        )

    def _agrees_draw(self, game: State, values: Sequence[float]) -> bool:
        is_level = self._game.may_agree_draw(game) and all(abs(value) < LEVEL for value in values[-2:])
        return is_level and self._rng.random() < DRAW_CHANCE

    def _move(self, slot: int, network: Inference) -> None:
        game, policies, values, _ = self._playing[slot]
        result = self.searches.take_result(slot)
        self.simulations += result.simulations
        move = result.move
        if len(game.moves) < self._sampled_moves:
            shares = result.policy.cumsum(dtype=np.float64)
            move = int(np.searchsorted(shares, self._rng.random() * shares[-1], side="right"))
        game.play(move)
        skipped = result.obvious and self._obvious_kept < 1 and self._rng.random() >= self._obvious_kept
        policies.append(self._no_policy if skipped else result.policy)
        values.append(result.value if result.value or result.simulations else math.nan)
        if game.outcome is None and self._agrees_draw(game, values):
            game.outcome = 0
        if over := game.outcome is not None:
            self._over.append(self._playing[slot])
            self._playing[slot] = self._new_game(self._next_opening(network))
        self.searches.start(slot, self._playing[slot].game, follows_last=not over)
