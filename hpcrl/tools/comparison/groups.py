"""Runs in groups that differ only in their seed, and what their scores say."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcrl.rl.evaluation.scores import known_bounds
from hpcrl.rl.evaluation.statistics import UNBOUNDED, Bounds
from hpcrl.tools.comparison.results import Result
from hpcrl.tools.experiments import Experiment, by_task, choose_what_to_show
from hpcrl.tools.settings import as_text, without_seed


@dataclass
class Group(Experiment):
    seeds: list[list[Result]] = field(default_factory=list)  # The finished runs of each seed.
    failed: int = 0  # Seeds that have no finished run.
    set_aside: list[Result] = field(default_factory=list)  # The runs by which a tuning chose it.
    releases: set[str | None] = field(default_factory=set)
    scores: list[float] = field(default_factory=list)  # Of the finished seeds.
    bounds: Bounds = UNBOUNDED
    score_of_failure: float = math.nan
    is_scaled: bool = False

    @property
    def all_scores(self) -> list[float]:
        return [*self.scores, *[self.score_of_failure] * self.failed]

    @property
    def failed_share(self) -> float:
        return self.failed / (self.failed + len(self.seeds))


def grouped(results: Iterable[Result]) -> list[Group]:
    """Return the groups of finished and failed runs: by task, and then the best first."""
    alike: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.settings:
            alike[as_text(without_seed(result.settings))].append(result)
    tasks = by_task(map(_group, alike.values()))
    for members in filter(has_scores, tasks):
        _put_on_one_scale(members)
        # Whatever score stands for a failure, the seed might have had a lower one. So failures rank first.
        members.sort(key=lambda g: (g.failed_share, not g.set_aside, -statistics.fmean(g.all_scores)))
    choose_what_to_show([group for members in tasks for group in members])
    tasks.sort(key=lambda members: members[0].task_label)
    return [group for members in tasks for group in members]


def has_scores(groups: Iterable[Group]) -> bool:
    return any(group.seeds for group in groups)


def caution(rows: Sequence[Mapping[str, Any]], where: str) -> str | None:
    """Return a sentence if the first of these summaries cannot be told from some of the others."""
    best, *others = [row for row in rows if row["mean"] is not None] or rows[:1]

    def overlaps(row: Mapping[str, Any]) -> bool:
        if best["low"] is None or row["low"] is None:
            return True
        return row["high"] >= best["low"] and best["high"] >= row["low"]

    if not (alike := sum(map(overlaps, others))):
        return None
    has_gaps = any(row["low"] is None for row in (best, *others))
    reason = "a group of one seed has no interval" if has_gaps else "their 95% intervals overlap"
    rest = "any other" if alike == len(others) else f"{alike} of the {len(others)} others"
    return f"The seeds are too few to tell the best group{where} from {rest}: {reason}."


def _group(results: Sequence[Result]) -> Group:
    settings = without_seed(results[0].settings or {})
    group = Group(settings, given=set(settings))
    tuned = {result.seed for result in results if result.trial and result.trial.is_tuned}
    new_seeds = [result for result in results if result.seed not in tuned]
    if new_seeds:  # A tuning's trial is given more seeds because it scored well, perhaps by luck.
        group.set_aside = [result for result in results if result.seed in tuned]
    seeds: dict[Any, list[Result]] = {}
    for result in new_seeds or results:
        finished = seeds.setdefault(result.seed, [])
        finished += [result] if result.summary else []
        if result.given is not None:
            group.given &= result.given
        group.releases.add(result.release)
    group.seeds = [runs for runs in seeds.values() if runs]
    group.failed = len(seeds) - len(group.seeds)
    return group


def _put_on_one_scale(groups: Sequence[Group]) -> None:
    """Give the groups of one task their scores. The runs of one seed make one score, their mean."""
    summaries = [run.summary for group in groups for runs in group.seeds for run in runs if run.summary]
    # In a plain mean of several tasks' returns, the task with the largest would decide.
    names = groups[0].task.get("env.ids", []) if summaries[0].get("scale") == "return" else []
    is_scaled = bool(names) and sum(bool(group.seeds) for group in groups) > 1
    returns = {name: [one["tasks"][name]["mean_return"] for one in summaries] for name in names}
    spans = {name: (min(values), float(np.ptp(values)) or 1.0) for name, values in returns.items()}

    def score(result: Result) -> float:
        assert result.summary
        if not is_scaled:
            return result.summary["score"]
        tasks = result.summary["tasks"]
        return statistics.fmean((tasks[n]["mean_return"] - low) / width for n, (low, width) in spans.items())

    bounds = (0.0, 1.0) if is_scaled else known_bounds(summaries)
    worst = min(score(run) for group in groups for runs in group.seeds for run in runs)
    for group in groups:
        group.scores = [statistics.fmean(map(score, runs)) for runs in group.seeds]
        group.bounds, group.is_scaled = bounds, is_scaled
        group.score_of_failure = bounds[0] if math.isfinite(bounds[0]) else worst
