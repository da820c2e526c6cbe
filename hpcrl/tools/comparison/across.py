"""Methods that have run on every task of a report, compared over all of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hpcrl.tools.comparison.groups import Group, has_scores
from hpcrl.tools.comparison.intervals import Scores, interquartile_mean
from hpcrl.tools.experiments import by_task, differing
from hpcrl.tools.settings import Settings, as_text

DEFAULT = "default"  # Stands for a value that the user left open, and that follows the task.


@dataclass
class Method:
    settings: Settings
    groups: list[Group] = field(default_factory=list)
    # Of each group. Its task's worst run has 0, as has a failed one, and its best has 1.
    scores: list[Scores] = field(default_factory=list)

    @property
    def failed(self) -> int:
        return sum(group.failed for group in self.groups)


def across_tasks(groups: Sequence[Group]) -> tuple[list[Method], int]:
    """Return the methods that have run on all tasks, the best first, and the number of the others."""
    tasks = by_task(groups)
    if len(tasks) < 2 or not has_scores(groups):
        return [], 0
    keys, open_keys = _keys_of_methods(tasks), _defaults_that_differ(groups)
    methods: dict[str, Method] = {}
    has_several_apps = len({group.settings["app"] for group in groups}) > 1
    for members in tasks:
        everyones = [score for group in members for score in group.scores] or [0.0]
        for group in members:
            app = group.settings["app"]
            settings = {"app": app} if has_several_apps else {}
            for key in (key for key in group.shown if key in keys[app]):
                settings[key] = DEFAULT if key in open_keys[app] - group.given else group.shown[key]
            method = methods.setdefault(as_text(settings), Method(settings))
            scaled = (np.array(group.scores) - min(everyones)) / (np.ptp(everyones) or 1)
            method.groups.append(group)
            method.scores.append(np.append(scaled, np.zeros(group.failed)))
    complete = [method for method in methods.values() if _is_complete(method, len(tasks))]
    complete.sort(key=lambda m: (m.failed / sum(map(len, m.scores)), -interquartile_mean(m.scores)))
    return complete, len(methods) - len(complete)


def _keys_of_methods(tasks: Sequence[Sequence[Group]]) -> dict[str, set[str]]:
    """Return for each application the keys that differ within a task. The others belong to the task."""
    keys: dict[str, set[str]] = defaultdict(set)
    for members in tasks:
        for app in {group.settings["app"] for group in members}:
            keys[app].update(differing([group.method for group in members if group.settings["app"] == app]))
    return keys


def _defaults_that_differ(groups: Sequence[Group]) -> dict[str, set[str]]:
    """Return for each application the keys that some groups set, and others have different defaults for."""
    keys: dict[str, set[str]] = defaultdict(set)
    for app in {group.settings["app"] for group in groups}:
        own = [group for group in groups if group.settings["app"] == app]
        for key in set().union(*(group.given for group in own)):
            if len({as_text(group.settings.get(key)) for group in own if key not in group.given}) > 1:
                keys[app].add(key)
    return keys


def _is_complete(method: Method, tasks: int) -> bool:
    """Tell whether it has one group on each task. Two releases' defaults are not one method."""
    groups = method.groups
    if not len(groups) == len(by_task(groups)) == tasks:
        return False
    releases = [group.releases for group in groups if group.seeds]
    has_one_release = not releases or bool(set.intersection(*releases))
    of_tasks = {key for group in groups for key in group.task}
    return has_one_release or of_tasks.issuperset(differing([group.settings for group in groups]))
