"""What `eval` and `match` print of their games."""

import math
from collections.abc import Sequence
from typing import Any

from hpcrl.alphazero.commands.ladder import Rung
from hpcrl.alphazero.scores import Estimate, Finished, Results, Tally, mean_score, performance
from hpcrl.rl.evaluation.commands import Evaluation
from hpcrl.rl.evaluation.statistics import elo


def summary(opponent: str, games: Sequence[Finished], **counts: int) -> dict[str, Any]:
    """Return a match's figures. The opponent was player 0 in the odd games."""
    results = Results.of(games)
    score = mean_score([results])
    ratings = [round(rating) if math.isfinite(rating := elo(round(part, 9))) else None for part in score]
    return {
        "opponent": opponent,
        "games": len(games),
        "distinct_games": results.distinct_games,
        **vars(results.tally),
        **counts,
        "score": score.value,
        "score_interval": [score.low, score.high],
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


def score_of(
    app: str, played: Sequence[Sequence[Finished]], summaries: Sequence[dict[str, Any]]
) -> Evaluation:
    """Return what `eval` prints of matches against named opponents, which all had the same openings."""
    score = mean_score(list(map(Results.of, played)), same_openings=True)
    return Evaluation(table(summaries), _totals(app, "mean score", score, summaries))


def rating_of(app: str, rungs: Sequence[Rung], played: Sequence[Sequence[Finished]]) -> Evaluation:
    """Return what `eval` prints of a match on each rung of the ladder."""
    matches = list(map(Results.of, played))
    rating = performance(matches, [rung.rating for rung in rungs], [1 - rung.handicap for rung in rungs])
    rows: list[list[Any]] = [["opponent", "wins", "draws", "losses", "score", "rating"]]
    summaries = []
    for rung, games, match in zip(rungs, played, matches, strict=True):
        rows.append(
            [str(rung), *vars(match.tally).values(), f"{match.tally.score:.1%}", f"{rung.rating:+.0f}"]
        )
        summaries.append(summary(rung.opponent, games) | vars(rung))
    whole = Tally.of(result for match in matches for result in match.by_game)
    shown = "{:+.0f} ({:+.0f} to {:+.0f})".format(*rating)
    rows.append(["the model, with its 95% interval", *vars(whole).values(), f"{whole.score:.1%}", shown])
    return Evaluation(rows, _totals(app, "rating", rating, summaries))


def _totals(app: str, measure: str, score: Estimate, summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    games = sum(result["games"] for result in summaries)
    totals = {"app": app, "measure": measure, "score": score.value, "low": score.low, "high": score.high}
    return totals | {"episodes": games, "opponents": summaries}
