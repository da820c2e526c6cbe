"""Runs in groups that differ only in their seed, and what their scores say."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcrl.rl.commands import AGENTS_OWN_KEYS, VARIANT_KEYS
from hpcrl.rl.scores import known_bounds
from hpcrl.rl.statistics import UNBOUNDED, Bounds
from hpcrl.runtime.runner.experiment import TASK_KEYS
from hpcrl.tools.comparison.results import Result
from hpcrl.tools.settings import Settings, as_text, plain_defaults, without_seed
from hpcrl.tools.study.trial import words_of

NAMES_OF_TASKS = *TASK_KEYS, "dataset.dir", "task"


@dataclass
class Group:
    settings: Settings  # All but the seed.
    task: Settings  # Those that say what a score is of.
    given: set[str] = field(default_factory=set)  # The keys that the user set for all of its runs.
    seeds: list[list[Result]] = field(default_factory=list)  # The finished runs of each seed.
    failed: int = 0  # Seeds that have no finished run.
    set_aside: list[Result] = field(default_factory=list)  # The runs by which a tuning chose it.
    releases: set[str | None] = field(default_factory=set)
    shown: Settings = field(default_factory=dict)  # What tells it from the other groups.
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

    @property
    def task_label(self) -> str:
        return words_of({key: value for key, value in self.shown.items() if key in self.task})

    @property
    def method(self) -> Settings:
        return {key: value for key, value in self.shown.items() if not _is_of_task(key)}


def grouped(results: Iterable[Result]) -> list[Group]:
    """Return the groups of finished and failed runs: by task, and then the best first.

    A task on which no run has a score has none.
    """
    alike: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.settings:
            alike[as_text(without_seed(result.settings))].append(result)
    tasks = [members for members in by_task(map(_group, alike.values())) if any(g.seeds for g in members)]
    for members in tasks:
        _put_on_one_scale(members)
        # Whatever score stands for a failure, the seed might have had a lower one. So failures rank first.
        members.sort(key=lambda g: (g.failed_share, not g.set_aside, -statistics.fmean(g.all_scores)))
    _choose_what_to_show([group for members in tasks for group in members])
    tasks.sort(key=lambda members: members[0].task_label)
    return [group for members in tasks for group in members]


def by_task(groups: Iterable[Group]) -> list[list[Group]]:
    tasks: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        tasks[as_text(group.task)].append(group)
    return list(tasks.values())


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if len({as_text(one.get(key)) for one in settings}) > 1]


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
    group = Group(settings, _task_of(settings), set(settings))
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


def _is_of_task(key: str) -> bool:
    is_of_environment = key.startswith("env.") and key not in AGENTS_OWN_KEYS + VARIANT_KEYS
    return is_of_environment or key in (*NAMES_OF_TASKS, "eval.max_steps", "eval.baselines")


def _task_of(settings: Mapping[str, Any]) -> Settings:
    """Details count only where they are not the default, since not every application has each key."""
    defaults = plain_defaults(settings["app"])
    names = {key: settings[key] for key in NAMES_OF_TASKS if key in settings}
    details = {
        key: value
        for key, value in settings.items()
        if _is_of_task(key) and value not in (None, {}) and value != defaults.get(key)
    }
    task = details | (names or {"app": settings["app"]})
    if "env.ids" in task:
        task["env.ids"] = sorted(task["env.ids"])
    else:
        task.pop("eval.baselines", None)  # One task's score is its return.
    return task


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


def _choose_what_to_show(groups: Sequence[Group]) -> None:
    """Show where tasks differ, where the user's settings do, and then whatever else tells groups apart."""
    of_tasks = set(differing([group.task for group in groups]))
    given = {"app", "ranks"}.union(*(group.given for group in groups))
    # Settings that only some applications have say no more than the application does.
    keys = of_tasks | {
        key
        for key in given
        if not _is_of_task(key) and len({as_text(g.settings[key]) for g in groups if key in g.settings}) > 1
    }
    alike: dict[str, list[Settings]] = defaultdict(list)
    for group in groups:
        alike[as_text([group.settings.get(key) for key in sorted(keys)])].append(group.settings)
    keys.update(key for members in alike.values() for key in differing(members))
    for group in groups:
        group.shown = {key: value for key, value in group.settings.items() if key in keys}
