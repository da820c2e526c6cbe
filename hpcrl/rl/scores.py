"""Summaries of episodes, for metrics and for `eval`.

Every summary has `score`, where higher is better; `low` and `high`, its 95% interval, which are None where
there is too little to go by; and `episodes`, the count that it rests on.
"""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from hpcrl.rl.episodes import Episode
from hpcrl.rl.statistics import mean_interval, standard_error, wilson_interval
from hpcrl.runtime.report.metrics import Metrics
from hpcrl.runtime.report.progress import readable

Summary = dict[str, Any]


def summarise(episodes: Sequence[Episode], *, by_win_rate: bool = False) -> Summary:
    """Return the mean return as `score`, with the success rate in tasks that report success.

    by_win_rate: in games that report an outcome, count those, and score by the share of wins.
    """
    count = len(episodes)
    totals = sorted(episode.total_reward for episode in episodes)  # Sorted, so that their order cannot show.
    mean, (low, high) = statistics.fmean(totals), mean_interval(totals)
    summary: Summary = {
        "episodes": count,
        "mean_return": mean,
        "standard_error": standard_error(totals),
        "mean_length": statistics.fmean(episode.steps for episode in episodes),
        "cut_short": sum(episode.cut_short for episode in episodes),
        "score": mean,
        "low": low,
        "high": high,
    }
    if any(episode.success is not None for episode in episodes):
        successes = sum(bool(episode.success) for episode in episodes)
        low, high = wilson_interval(successes, count)
        summary |= {"success_rate": successes / count, "success_low": low, "success_high": high}
    outcomes = [episode.outcome for episode in episodes]
    if by_win_rate and any(outcome is not None for outcome in outcomes):
        wins, losses = outcomes.count(1), outcomes.count(-1)
        low, high = wilson_interval(wins, count)
        summary |= {"wins": wins, "draws": count - wins - losses, "losses": losses, "win_rate": wins / count}
        summary |= {"score": wins / count, "low": low, "high": high}
    return summary


def record_summary(metrics: Metrics, summary: Mapping[str, Any]) -> None:
    """Log a summary as `eval/*`, in a row of its own."""
    metrics.record(**{f"eval/{name}": value for name, value in summary.items() if value is not None})
    metrics.end_row()


def interval_text(summary: Mapping[str, Any]) -> str:
    return "-" if summary["low"] is None else f"{readable(summary['low'])} to {readable(summary['high'])}"


def summary_table(summary: Mapping[str, Any]) -> list[list[Any]]:
    """Return headings and one row for a summary of episodes that also names its `env`."""
    scores = ["wins", "draws", "losses", "win_rate"] if "wins" in summary else ["mean_return"]
    cells = {name.replace("_", " "): summary[name] for name in ("env", "episodes", *scores)}
    if summary["low"] is not None:
        cells["95% interval"] = interval_text(summary)
    if "success_rate" in summary:
        cells["success"] = "{success_rate:.0%} ({success_low:.0%} to {success_high:.0%})".format(**summary)
    cells["mean length"] = summary["mean_length"]
    if summary["cut_short"]:
        cells["cut short"] = summary["cut_short"]
    return [list(cells), list(cells.values())]
