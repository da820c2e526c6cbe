"""The opponents of the monitor and of `eval`. They follow from the rules alone, and never from a clock."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpcrl.alphazero.commands.ladder import Rung, with_handicaps
from hpcrl.alphazero.games.players import RandomPlayer
from hpcrl.alphazero.games.rules.base import Rules, positions_before, sample_games
from hpcrl.alphazero.match import CLIMBING_SCORE
from hpcrl.alphazero.scores import Tally

PLAYOUTS = 8, 32, 128, 512, 2048
HANDICAPS = 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 15 / 16
HANDICAPS_AGAINST_RANDOM = 1 / 2, 3 / 4, 7 / 8, 15 / 16, 31 / 32, 63 / 64  # A few good moves beat it.
MOST_RUNGS = 8
RUNG_ELO = 300  # About what four times the playouts are worth in Connect Four.
# The random moves that an opponent may make in one game, with rules in C++ and in Python: about a second.
COMPILED_MOVES, PYTHON_MOVES = 400_000, 10_000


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


class RandomLadder:
    """An `alphazero.game.Ladder` of one level."""

    def first(self) -> RandomLevel:
        return RandomLevel()

    def restored(self, fields: Mapping[str, Any]) -> RandomLevel:
        return RandomLevel()

    def after(self, level: RandomLevel, tally: Tally) -> RandomLevel | None:
        return None if tally.score >= CLIMBING_SCORE else level


def rungs_for(rules: Rules) -> list[Rung]:
    """Return random play, then rollout MCTS as far as that is cheap, and then handicaps."""
    games = sample_games(rules)
    length = statistics.fmean(map(len, games))
    choices = statistics.fmean(
        len(position.legal_actions()) for position in positions_before(rules, games[0])
    )
    # A player makes half of a game's moves, and a playout is on average half a game long.
    most = (COMPILED_MOVES if rules.is_compiled else PYTHON_MOVES) / (length / 2) ** 2
    # With fewer playouts than moves to choose from, it would hardly beat random play.
    names = ["random", *(f"rollout:{playouts}" for playouts in PLAYOUTS if choices <= playouts <= most)]
    rungs = [Rung(name, RUNG_ELO * number) for number, name in enumerate(names)]
    handicaps = HANDICAPS[: MOST_RUNGS - len(rungs)] if len(rungs) > 1 else HANDICAPS_AGAINST_RANDOM
    return with_handicaps(rungs, handicaps, random_rating=0)
