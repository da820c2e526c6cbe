"""Runs in groups that differ only in their seed, and what their scores say."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.study.intervals import Scores, estimate, interquartile_mean, mean

TASK_KEYS = "env.id", "env.ids", "game.id", "board.size", "board.rule", "board.connect"


@dataclass
class Group:
    settings: dict[str, Any]  # Those in which the groups differ.
    runs: list[RunDirectory] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    @property
    def task(self) -> str:
        return label({key: value for key, value in self.settings.items() if key in TASK_KEYS})

    @property
    def method(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key not in TASK_KEYS}


def label(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={show(value)}" for key, value in settings.items())


def grouped(scored: Sequence[tuple[RunDirectory, dict[str, Any], float]]) -> list[Group]:
    """Return the groups of runs, given with their settings and scores: by task, and then the best first."""
    differing = [key for key in _differing([settings for _, settings, _ in scored]) if key != "run.seed"]
    # Settings that only some applications have say no more than the application does.
    shown = [key for key in differing if len({_text(s[key]) for _, s, _ in scored if key in s}) > 1]
    groups: dict[str, Group] = {}
    for run, settings, score in scored:
        own = {key: settings[key] for key in shown if key in settings}
        group = groups.setdefault(_text([settings.get(key) for key in differing]), Group(own))
        group.runs.append(run)
        group.scores.append(score)
    return sorted(groups.values(), key=lambda group: (group.task, -np.mean(group.scores)))


def summary(tasks: Sequence[Sequence[float] | Scores]) -> dict[str, Any]:
    average, middle = estimate(mean, tasks), estimate(interquartile_mean, tasks)
    figures = {"runs": sum(map(len, tasks)), "mean": average.value, "low": average.low, "high": average.high}
    return figures | {"iqm": middle.value, "iqm_low": middle.low, "iqm_high": middle.high}


def by_task(groups: Sequence[Group]) -> dict[str, list[Group]]:
    tasks: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        tasks[group.task].append(group)
    return tasks


def across_tasks(groups: Sequence[Group]) -> list[tuple[dict[str, Any], list[Scores]]]:
    """Return each choice of the other settings that has run on all tasks, with its scores on each.

    A task's scores are scaled so that its worst run has 0 and its best has 1.
    """
    tasks = by_task(groups)
    # A setting that is the same for all of a task's groups, such as its budget, belongs to the task.
    varied = {key for members in tasks.values() for key in _differing([g.method for g in members])}
    methods: dict[str, tuple[dict[str, Any], list[Scores]]] = {}
    for members in tasks.values() if len(tasks) > 1 else ():
        everyones = np.concatenate([group.scores for group in members])
        for group in members:
            scaled = (np.array(group.scores) - everyones.min()) / (np.ptp(everyones) or 1)
            method = {key: value for key, value in group.method.items() if key in varied}
            methods.setdefault(_text(method), (method, []))[1].append(scaled)
    complete = [method for method in methods.values() if len(method[1]) == len(tasks)]
    return sorted(complete, key=lambda method: -interquartile_mean(method[1]))


def caution(rows: Sequence[Mapping[str, Any]], where: str) -> str | None:
    """Return a sentence if the best of these summaries cannot be told from some of the others."""
    best, *others = sorted(rows, key=lambda row: -row["mean"])
    alike = sum(best["low"] is None or row["high"] is None or row["high"] >= best["low"] for row in others)
    if not alike:
        return None
    has_gaps = any(row["low"] is None for row in rows)
    reason = "a group of one seed has no interval" if has_gaps else "their 95% intervals overlap"
    rest = "any other" if alike == len(others) else f"{alike} of the {len(others)} others"
    return f"The seeds are too few to tell the best group{where} from {rest}: {reason}."


def _differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if len({_text(one.get(key)) for one in settings}) > 1]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)
