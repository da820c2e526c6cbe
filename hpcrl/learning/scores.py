"""What evaluators and `eval` commands share: the time for the last weights, and the figures."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from hpcrl.learning.statistics import Z_95, standard_error
from hpcrl.runtime import clock
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.metrics import Readings
from hpcrl.runtime.progress import readable
from hpcrl.runtime.settings import RunSettings


class Played(Protocol):
    @property
    def total_reward(self) -> float: ...
    @property
    def steps(self) -> int: ...
    @property
    def cut_short(self) -> bool: ...


def last_chance(job: Job, run: RunSettings, seconds: float, *, advice: str = "") -> Callable[[], bool]:
    """Return what tells an evaluator to give up on a run's last weights: a signal, or the time being over.

    With `advice`, running out of time gets a warning that ends with it.
    """
    # The runtime takes a role that outlasts a stop by run.hang_minutes for hung.
    limit = min(seconds, run.hang_minutes * 30)
    deadline, warned = clock.now() + limit, not (seconds and advice)

    def give_up() -> bool:
        nonlocal warned
        if job.interrupted:
            return True
        is_late = clock.now() >= deadline
        if is_late and not warned:
            warned = True
            fix = advice if limit == seconds else "Raise run.hang_minutes."
            say(f"warning: best.h5 is chosen without the last evaluation, which took over {limit:g} s. {fix}")
        return is_late

    return give_up


def summarise_returns(episodes: Sequence[Played]) -> dict[str, Any]:
    """`score` is the mean return, and `low` to `high` its 95% interval, which needs two episodes."""
    totals = sorted(episode.total_reward for episode in episodes)  # Their order depends on the ranks.
    mean, error = statistics.fmean(totals), standard_error(totals)
    return {
        "episodes": len(episodes),
        "mean_return": mean,
        "standard_error": error,
        "mean_length": statistics.fmean(episode.steps for episode in episodes),
        "cut_short": sum(episode.cut_short for episode in episodes),
        "score": mean,
        "low": None if error is None else mean - Z_95 * error,
        "high": None if error is None else mean + Z_95 * error,
    }


def record_summary(metrics: Readings, summary: Mapping[str, Any]) -> None:
    metrics.record(**{f"eval/{name}": value for name, value in summary.items() if value is not None})
    metrics.end_row()


def summary_table(summary: Mapping[str, Any], names: Sequence[str], **more: str) -> list[list[Any]]:
    """Return headings and one row. The last of `names` is the score that the interval is for."""
    cells = {name.replace("_", " "): summary[name] for name in ("env", "episodes", *names)}
    if summary["low"] is not None:
        cells["95% interval"] = f"{readable(summary['low'])} to {readable(summary['high'])}"
    cells |= more | {"mean length": summary["mean_length"]}
    if summary["cut_short"]:
        cells["cut short"] = summary["cut_short"]
    return [list(cells), list(cells.values())]
