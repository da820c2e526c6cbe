"""What every game's `eval` and `match` share: the names of players, and the figures of a match."""

import math
import os
from collections.abc import Container, Sequence
from typing import Any

from hpcrl.alphazero.match import Tally
from hpcrl.rl.commands import Evaluation
from hpcrl.rl.statistics import elo, wilson_interval
from hpcrl.runtime.errors import UsageError

MAX_PLAYOUTS = 1_000_000


def is_built_in(name: str, kinds: Container[str]) -> bool:
    """Tell whether a name such as rollout:1000 is a built-in player's. A path of that name wins."""
    return name.partition(":")[0] in kinds and not os.path.exists(name)


def level_of(name: str, most: int, unit: str) -> int:
    """Return the number in a name such as rollout:1000."""
    kind, _, detail = name.partition(":")
    digits = detail.replace("_", "")
    if not (digits.isascii() and digits.isdigit() and 1 <= int(digits[:12]) <= most):
        raise UsageError(f"{name} needs from 1 to {most:,} {unit}, as in {kind}:1000.")
    return int(digits)


def summary(opponent: str, outcomes: Sequence[int], **counts: int) -> dict[str, Any]:
    """Return a match's figures, from player 0's outcomes. The opponent was player 0 in the odd games.

    The interval takes games as independent, which only makes it wider.
    """
    tally = Tally.of(-outcome if number % 2 else outcome for number, outcome in enumerate(outcomes))
    low, high = wilson_interval(tally.score * tally.games, tally.games)
    ratings = [
        round(rating) if math.isfinite(rating := elo(round(score, 9))) else None
        for score in (tally.score, low, high)
    ]
    return {
        "opponent": opponent,
        "games": tally.games,
        **vars(tally),
        **counts,
        "score": tally.score,
        "score_interval": [low, high],
        "elo": ratings[0],
        "elo_interval": ratings[1:],
    }


def table(summaries: Sequence[dict[str, Any]]) -> list[list[Any]]:
    rows: list[list[Any]] = [
        ["opponent", "wins", "draws", "losses", "score", "95% interval", "Elo", "95% interval"]
    ]
    for result in summaries:
        scores = [result["score"], *result["score_interval"]]
        rating, low, high = (f"{elo(round(score, 9)):+.0f}" for score in scores)
        counts = [result[name] for name in ("opponent", "wins", "draws", "losses")]
        rows.append(
            [*counts, f"{scores[0]:.1%}", f"{scores[1]:.0%} to {scores[2]:.0%}", rating, f"{low} to {high}"]
        )
    return rows


def evaluation(app: str, summaries: Sequence[dict[str, Any]]) -> Evaluation:
    """Return what `eval` prints of one model's matches, which are equally long."""
    score = sum(result["score"] for result in summaries) / len(summaries)
    games = sum(result["games"] for result in summaries)
    low, high = wilson_interval(score * games, games)
    totals = {"app": app, "score": score, "low": low, "high": high, "episodes": games}
    return Evaluation(table(summaries), totals | {"opponents": summaries})
