"""Telling the user when a run is not learning."""

import math
import statistics
from collections import deque
from collections.abc import Iterable

from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.report.progress import readable
from hpcrl.runtime.settings import Config
from hpcrl.runtime.store.storage import Tree

FEWEST_EPISODES, MOST_EPISODES = 10, 200  # At each end of the comparison.
FEWEST_STEPS = 10_000  # Nobody expects a shorter run to learn.
STANDARD_ERRORS = 2.5


class StagnationWarning:
    """Compares a run's latest training returns with its first, halfway and at the end of its budget.

    A role saves its `state()`, and its first instance speaks. A run from trained weights is not judged.
    """

    def __init__(
        self, job: Job, config: Config, task: str, state: Tree | None, *, speaks: bool | None = None
    ) -> None:
        self._job, self._task = job, task
        self._speaks = (job.index == 0 if speaks is None else speaks) and not config.run.init_from
        self._first: list[float] = list(state["first"]) if state else []
        self._latest: deque[float] = deque(state["latest"] if state else (), MOST_EPISODES)
        self._speaks &= bool(state) or not job.resumed  # Or else the first returns are unknown.
        self._is_past_half = job.progress >= 0.5

    def add(self, returns: Iterable[float]) -> None:
        """Take the returns of the episodes that have just ended."""
        for total in returns:
            (self._first if len(self._first) < MOST_EPISODES else self._latest).append(float(total))
        if not self._is_past_half and self._job.progress >= 0.5:
            self._is_past_half = True
            self._judge()

    def end(self) -> None:
        """Call when the role stops. Ranks learn of the budget's end late, so nearly all of it is enough."""
        if self._job.progress >= 0.9 and not self._job.interrupted:
            self._judge()

    def state(self) -> Tree | None:
        return {"first": list(self._first), "latest": list(self._latest)} if self._speaks else None

    def _judge(self) -> None:
        returns, steps = [*self._first, *self._latest], self._job.counters.steps
        count = MOST_EPISODES if len(self._latest) == MOST_EPISODES else len(returns) // 3
        if not self._speaks or count < FEWEST_EPISODES or steps < FEWEST_STEPS:
            return
        first, latest = returns[:count], returns[-count:]
        if not has_improved(first, latest):
            before, now = readable(statistics.fmean(first)), readable(statistics.fmean(latest))
            say(
                f"warning: {self._task} is not learning. After {steps:,} steps, the last {count} training "
                f"episodes score {now}, and the first {count} scored {before}. Check that random play "
                "sometimes earns a reward, and that one observation is enough to choose an action. Then try "
                "a higher discount, a larger budget or another learning.rate."
            )


def has_improved(first: list[float], latest: list[float]) -> bool:
    """Tell whether the latest returns are above the first by more than chance explains."""
    error = math.sqrt(statistics.variance(first) / len(first) + statistics.variance(latest) / len(latest))
    return statistics.fmean(latest) - statistics.fmean(first) > STANDARD_ERRORS * error
