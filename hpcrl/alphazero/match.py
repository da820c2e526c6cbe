"""Games between two players, from paired openings: each opening is played once from either side."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self

import numpy as np

from hpcrl.alphazero.game import Search, SearchResult, State
from hpcrl.rl.inference import Inference
from hpcrl.runtime.world import Loop, Steps

CLIMBING_SCORE = 0.75  # At which an opponent on the monitor's ladder is beaten, if it is too good to sweep.


class Player(Protocol):
    work: int  # Done so far, in network evaluations.

    def choose(self, games: Sequence[Any], rng: np.random.Generator) -> Steps[list[int]]:
        """Return a move for each game, yielding between pieces of work."""


class SearchPlayer:
    """Plays by searching with a network. `new_search` returns a `Search` with a slot for each game."""

    def __init__(
        self, network: Inference, new_search: Callable[[Sequence[Any], np.random.Generator], Search]
    ) -> None:
        self.network, self._new_search = network, new_search
        self.work = 0

    def choose(self, games: Sequence[Any], rng: np.random.Generator) -> Steps[list[int]]:
        return [result.move for result in (yield from self.search(games, rng))]

    def search(self, games: Sequence[Any], rng: np.random.Generator) -> Steps[list[SearchResult]]:
        searches = self._new_search(games, rng)
        for slot, game in enumerate(games):
            searches.start(slot, game)
        while len(searches.finished()) < len(games):
            leaves = searches.select_leaves()
            if len(leaves):
                searches.expand(*self.network.submit(leaves).result())
            yield None
        self.work += searches.evaluations
        return [searches.take_result(slot) for slot in range(len(games))]


class Match:
    """Many games at once. The first player is player 0 in the even ones."""

    def __init__(self, games: Iterable[State]) -> None:
        self.games = list(games)

    @classmethod
    def from_openings(cls, new_state: Callable[[list[int]], State], openings: Iterable[list[int]]) -> Self:
        return cls(new_state(opening) for opening in openings for _ in range(2))

    @property
    def moves(self) -> list[list[int]]:
        return [game.moves for game in self.games]

    @property
    def over(self) -> bool:
        return all(game.outcome is not None for game in self.games)

    def results(self) -> list[int]:
        """Return 1, 0 or -1 for the first player in each game."""
        return [(game.outcome or 0) * (-1 if number % 2 else 1) for number, game in enumerate(self.games)]

    def advance(self, first: Player, second: Player, rng: np.random.Generator) -> Loop:
        """Let each player move once in the games where it is its turn."""
        for side, player in enumerate((first, second)):
            waiting = [
                game
                for number, game in enumerate(self.games)
                if game.outcome is None and game.player == (number + side) % 2
            ]
            if waiting:
                for game, move in zip(waiting, (yield from player.choose(waiting, rng)), strict=True):
                    game.play(move)
