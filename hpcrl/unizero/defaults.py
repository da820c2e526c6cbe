"""The defaults of a new run that follow from its tasks. The tables of values are in `presets/`."""

import contextlib
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from hpcrl.envs.construction import is_known_atari
from hpcrl.rl.model import Model
from hpcrl.rl.settings import default_budget, probing, steps_of_episodes
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.reading import read_file
from hpcrl.runtime.store.models import read_model
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.record import tasks_of
from hpcrl.unizero.tasks.envs import describe_task
from hpcrl.unizero.tasks.task import Task

PRESETS = Path(__file__).with_name("presets")
SUITES = {"dm_control": "dm_control.yaml", "MinAtar": "minatar.yaml", "ALE": "atari.yaml"}  # By namespace.
WIDTHS = (6, 32), (64, 64), (math.inf, 128)  # Up to so many inputs, so many channels.
# A preset's value of each first key is left out if any of the others is given, since it might not suit them.
DEPENDS_ON = {
    "model.width": ("model.heads", "model.task_embedding"),
    "model.window": ("model.context",),
    "model.context": ("model.window",),
    "model.bins": ("model.bin_limit", "learning.discount", "learning.clip_rewards"),
    "model.bin_limit": ("model.bins", "learning.discount", "learning.clip_rewards"),
    "learning.batch": ("replay.capacity",),
    "collect.games": ("replay.capacity",),
    "replay.capacity": ("learning.batch", "tasks.batches", "collect.games"),
}
# By the start of a task's id. Freeway's player can move only in every third frame.
ACTION_REPEATS = {"dm_control/": 4, "MinAtar/Freeway": 3}


def preset(config: UniZeroConfig) -> Path | None:
    """Return the preset of the suite that all tasks belong to, if there is one."""
    suites = {"ALE" if is_known_atari(name) else name.partition("/")[0] for name in config.env.tasks}
    file = SUITES.get(suites.pop()) if len(suites) == 1 else None
    return PRESETS / file if file else None


def defaults(config: UniZeroConfig, given: Set[str]) -> dict[str, Any]:
    names, path = config.env.tasks, preset(config)
    values = read_file(UniZeroConfig, path) if path else {}
    steps = values.pop("run.steps", 0) * len(names)
    values = {key: value for key, value in values.items() if given.isdisjoint(DEPENDS_ON.get(key, ()))}
    values |= default_budget(config, given, lambda: steps or steps_of_episodes(names, 200, least=200_000))
    if repeats := _action_repeats(config):
        values["env.action_repeat"] = repeats
    values = {key: value for key, value in values.items() if key not in given}
    values["eval.simulations"] = values.get("search.simulations", config.search.simulations)
    values["learning.clip_rewards"] = _by_task({name: is_known_atari(name) for name in names})
    with probing():
        tasks = [describe_task(config.env, name) for name in names]
        inputs = max(math.prod(task.observation_shape) for task in tasks)
        values.setdefault("model.width", next(width for most, width in WIDTHS if inputs <= most))
        values = _loss_weights(tasks) | values
    return values


def _loss_weights(tasks: Sequence[Task]) -> dict[str, Any]:
    discrete = read_file(UniZeroConfig, PRESETS / "discrete_actions.yaml")
    continuous = read_file(UniZeroConfig, PRESETS / "continuous_actions.yaml")
    return {
        key: _by_task({task.id: (discrete if task.choices else continuous)[key] for task in tasks})
        for key in discrete
    }


def _by_task(values: Mapping[str, Any]) -> Any:
    """Return the value that all tasks share, or else each one's."""
    distinct = set(values.values())
    return distinct.pop() if len(distinct) == 1 else values


def _action_repeats(config: UniZeroConfig) -> dict[str, int]:
    """Return each task's usual repeat, or the one with which run.init_from learnt it."""
    names = config.env.tasks
    repeats = {name: n for name in names for start, n in ACTION_REPEATS.items() if name.startswith(start)}
    if config.run.init_from:
        with contextlib.suppress(UsageError):  # The trainer reports a model that cannot be read.
            saved = read_model(config.run.init_from, "unizero")
            theirs = saved.settings["env"]["action_repeat"]
            repeats |= {task.id: theirs.get(task.id, 1) for task in tasks_of(Model.from_tree(saved.model))}
    return {name: repeats[name] for name in names if repeats.get(name, 1) > 1}
