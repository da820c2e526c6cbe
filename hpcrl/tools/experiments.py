"""Experiments, which are runs that differ only in their seed: their tasks, and what tells them apart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from hpcrl.rl.evaluation.commands import AGENTS_OWN_KEYS, VARIANT_KEYS
from hpcrl.runtime.runner.experiment import TASK_KEYS
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.settings import Settings, as_text, plain_defaults
from hpcrl.tools.study.trial import words_of

NAMES_OF_TASKS = *TASK_KEYS, "dataset.dir", "task"


@dataclass
class Experiment:
    settings: Settings  # All but the seed, with the `app`.
    given: set[str]  # The keys that the user set for all of its runs.
    shown: Settings = field(default_factory=dict)  # What tells it from the other experiments.

    @cached_property
    def task(self) -> Settings:
        """The settings that say what a score is of."""
        return _task_of(self.settings)

    @property
    def task_label(self) -> str:
        return words_of({key: value for key, value in self.shown.items() if key in self.task})

    @property
    def method(self) -> Settings:
        return {key: value for key, value in self.shown.items() if not _is_of_task(key)}


Kind = TypeVar("Kind", bound=Experiment)


def by_task(groups: Iterable[Kind]) -> list[list[Kind]]:
    tasks: dict[str, list[Kind]] = defaultdict(list)
    for group in groups:
        tasks[as_text(group.task)].append(group)
    return list(tasks.values())


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if len({as_text(one.get(key)) for one in settings}) > 1]


def comparable(run: RunDirectory, settings: Settings) -> Settings:
    """Write one task alike for all applications, and add the ranks where they decide the work done."""
    if "env.ids" in settings:
        names = [settings["env.id"]] if settings.get("env.id") else settings["env.ids"]
        if len(names) == 1:
            options = dict(settings.get("env.options", {}))
            own = options.pop(names[0], {})
            settings = settings | {"env.id": names[0], "env.options": options | own}
        del settings["env.ids" if len(names) == 1 else "env.id"]
    if settings.get("run.minutes") and run.app():
        settings["ranks"] = run.attempts()[0].get("ranks")
    return settings


def choose_what_to_show(groups: Sequence[Experiment]) -> None:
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
