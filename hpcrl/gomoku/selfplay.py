"""Many self-play games, advanced together."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.experience import Games
from hpcrl.gomoku.network.inference import Inference
from hpcrl.gomoku.network.planes import Floats
from hpcrl.gomoku.network.weights import input_planes
from hpcrl.gomoku.search.search import BatchedSearch
from hpcrl.rl.inference import Future

# A game may be called a draw once this share of the board is taken and both sides see it as level.
# A narrower band would let a bias of the values keep games from ending, and so from correcting it.
CROWDED, LEVEL = 1 / 3, 0.2
DRAW_CHANCE = 0.15  # At each such move. Some games go on, so that the network still meets full boards.


class _Played(NamedTuple):
    game: Game
    policies: list[Floats]
    values: list[float]


class SelfPlay:
    """Each game moves on as soon as its own search ends, so every batch is full."""

    def __init__(self, config: GomokuConfig, games: int, rng: np.random.Generator) -> None:
        self._rules, self._rng = rules_of(config.board), rng
        self._sampled_moves = config.selfplay.sampled_moves if config.search.method == "puct" else 0
        self._opening_stones, self._obvious_kept = config.selfplay.opening_stones, config.replay.obvious
        self._draws_from = CROWDED * self._rules.area if config.selfplay.agree_draws else math.inf
        self._no_policy = np.zeros(self._rules.area, np.float32)
        planes = input_planes(config.network)
        self.searches = BatchedSearch(
            self._rules, config.search, games, planes, rng, exploration=config.selfplay
        )
        self._playing = [self._new_game() for _ in range(games)]
        self._over: list[_Played] = []
        self._pending: Future | None = None
        self.simulations = 0
        for slot, played in enumerate(self._playing):
            self.searches.start(slot, played.game)

    def step(self, network: Inference) -> None:
        """Take the last batch's answers, make the moves that are ready, and submit the next batch."""
        self.expand_pending()
        while finished := self.searches.finished():
            for slot in finished:
                self._move(slot)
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
        return {"playing": vars(self._as_arrays(self._playing)), "searches": self.searches.state()}

    def restore(self, state: dict[str, Any]) -> None:
        saved = Games(**state["playing"])
        ends = np.cumsum(saved.lengths)[:-1]
        parts = (np.split(column, ends) for column in (saved.moves, saved.policies, saved.known_values()))
        self._playing = [
            _Played(Game(self._rules, moves), list(policies.astype(np.float32)), values.tolist())
            for moves, policies, values in zip(*parts, strict=True)
        ]
        self.searches.restore(state["searches"])

    def _as_arrays(self, played: Sequence[_Played]) -> Games:
        values = [value for one in played for value in one.values]
        return Games.of([(one.game, one.policies) for one in played], self._rules.area, values)

    def _new_game(self) -> _Played:
        """Random stones vary who stands better, and where: from an empty board black nearly always wins."""
        count = int(self._rng.integers(self._opening_stones + 1)) if self._opening_stones else 0
        stones = self._rng.permutation(self._rules.area)[:count] if count else ()
        return _Played(Game(self._rules, stones), [self._no_policy] * count, [math.nan] * count)

    def _agrees_draw(self, game: Game, values: Sequence[float]) -> bool:
        is_dead = game.ply >= self._draws_from and all(abs(value) < LEVEL for value in values[-2:])
        return is_dead and self._rng.random() < DRAW_CHANCE

    def _move(self, slot: int) -> None:
        game, policies, values = self._playing[slot]
        found = self.searches.take_result(slot)
        self.simulations += found.simulations
        move = found.move
        if game.ply < self._sampled_moves:
            shares = found.policy.cumsum(dtype=np.float64)
            move = int(np.searchsorted(shares, self._rng.random() * shares[-1], side="right"))
        game.play(move)
        skipped = found.obvious and self._obvious_kept < 1 and self._rng.random() >= self._obvious_kept
        policies.append(self._no_policy if skipped else found.policy)
        values.append(found.value if found.value or found.simulations else math.nan)
        if game.outcome is None and self._agrees_draw(game, values):
            game.outcome = 0
        if over := game.outcome is not None:
            self._over.append(self._playing[slot])
            self._playing[slot] = self._new_game()
        self.searches.start(slot, self._playing[slot].game, follows_last=not over)
