"""The ladder by which `eval` rates a model: the same matches for every model of a game.

A good network beats any opponent that is cheap to run. So on the top rungs some of the model's own moves are
made at random, which no player can afford for long.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcrl.alphazero.match import Player
from hpcrl.runtime.world import Steps

SIMULATIONS = 16  # A move, unless search.simulations is given. More would hide a weak network, and cost time.


@dataclass(frozen=True)
class Rung:
    opponent: str  # The name of a built-in player.
    rating: float  # Of a model that scores half here.
    handicap: float = 0.0  # The share of the model's moves that are random.

    def __str__(self) -> str:
        return f"{self.opponent}, handicap {self.handicap:.1%}" if self.handicap else self.opponent


def with_handicaps(rungs: Sequence[Rung], handicaps: Sequence[float], random_rating: float) -> list[Rung]:
    """Return the rungs, and then the top opponent again with each handicap.

    A handicap is taken to cost a model that share of its lead over random play.
    """
    top = rungs[-1]
    lead = top.rating - random_rating
    return [*rungs, *(Rung(top.opponent, random_rating + lead / (1 - h), h) for h in handicaps)]


def with_simulations(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `eval`'s given settings, with the ladder's search unless they name opponents."""
    return given if given.get("opponents") else {"search.simulations": SIMULATIONS, **given}


class Handicapped:
    """A player that leaves a share of its moves to a random one."""

    def __init__(self, player: Player, random_player: Player, share: float) -> None:
        self._player, self._random_player, self._share = player, random_player, share
        self.work = 0

    def choose(self, games: Sequence[Any], rng: np.random.Generator) -> Steps[list[int]]:
        is_random, moves = rng.random(len(games)) < self._share, np.zeros(len(games), int)
        for player, own in ((self._random_player, is_random), (self._player, ~is_random)):
            if own.any():
                moves[own] = yield from player.choose([games[n] for n in np.flatnonzero(own).tolist()], rng)
        return moves.tolist()
