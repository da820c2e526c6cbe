"""The defaults of a new run that follow from its tasks. The tables of values are in `presets/`."""

import contextlib
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from hpcrl.envs.construction import is_known_atari
from hpcrl.envs.parts import is_board
from hpcrl.nn.encoders import SHORTEST_SIDES
from hpcrl.rl.model import Model
from hpcrl.rl.settings import default_budget, probing, steps_of_episodes
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.reading import read_file
from hpcrl.runtime.store.models import read_model
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.config.by_task import of_task
from hpcrl.unizero.config.training import CollectSettings, LearningSettings
from hpcrl.unizero.record import tasks_of
from hpcrl.unizero.tasks.background import has_still_background
from hpcrl.unizero.tasks.envs import describe_task
from hpcrl.unizero.tasks.task import Task

PRESETS = Path(__file__).with_name("presets")
# A run's first kind in this order sets what its tasks share.
KINDS = "screens", "boards", "continuous_control", "vectors"
LONGEST_CONTEXT = 4  # That is not asked for. The search costs in proportion to it.
FEWEST_BATCHES = 8  # That a preset's replay holds, whatever batch is given.
WIDTHS = (6, 32), (64, 64), (math.inf, 128)  # Up to so many inputs, so many channels.
# A preset's value of each first key is left out if any of the others is given, since it might not suit them.
DEPENDS_ON = {
    "model.width": ("model.heads", "model.task_embedding"),
    "learning.batch": ("replay.capacity",),
    "collect.games": ("replay.capacity",),
}
# By the start of a task's id. Freeway's player can move only in every third frame.
ACTION_REPEATS = {"dm_control/": 4, "MinAtar/Freeway": 3}


def preset(config: UniZeroConfig) -> Path | None:
    """Return the preset of the settings that the run's tasks share."""
    tasks = _probe(config)
    return _shared_preset(tasks) if tasks else None


def defaults(config: UniZeroConfig, given: Set[str]) -> dict[str, Any]:
    names, tasks = config.env.tasks, _probe(config)
    values = read_file(UniZeroConfig, _shared_preset(tasks)) if tasks else {}
    steps = values.pop("run.steps", 0) * len(names)
    if others := [task for task in tasks if _kind(task) != "boards"]:  # They keep their memory beside boards.
        theirs = read_file(UniZeroConfig, _shared_preset(others))
        values |= {key: theirs[key] for key in ("model.window", "model.context", "model.token_shift")}
    values |= _history(config, given, values)
    values = {key: value for key, value in values.items() if given.isdisjoint(DEPENDS_ON.get(key, ()))}
    if "replay.capacity" in values:
        needed = FEWEST_BATCHES * (config.largest_batch + config.collect.games)
        values["replay.capacity"] = max(values["replay.capacity"], needed)
    values |= default_budget(config, given, lambda: steps or steps_of_episodes(names, 200, least=200_000))
    repeats = config.env.action_repeat if "env.action_repeat" in given else _action_repeats(config)
    if repeats:
        values["env.action_repeat"] = repeats
    if tasks:
        own = {task.id: _own_values(task, repeats.get(task.id, 1)) for task in tasks}
        values |= {key: _by_task({name: own[name][key] for name in names}) for key in own[names[0]]}
        inputs = max(math.prod(task.observation_shape) for task in tasks)
        values.setdefault("model.width", next(width for most, width in WIDTHS if inputs <= most))
    screens = [task for task in tasks if _kind(task) == "screens"]
    if screens and config.model.image_encoder == "screen" and "model.screen_keypoints" not in given:
        with probing():
            values["model.screen_keypoints"] = all(has_still_background(task, config.env) for task in screens)
    if "search.simulations" in given or "search.simulations" not in values:
        values["search.simulations"] = config.search.simulations
    values["eval.simulations"] = values["search.simulations"]
    values["learning.clip_rewards"] = _by_task({name: is_known_atari(name) for name in names})
    return values


def _probe(config: UniZeroConfig) -> list[Task]:
    with probing():
        return [describe_task(config.env, name) for name in config.env.tasks]
    return []


def _kind(task: Task) -> str:
    if task.is_image and min(task.observation_shape[1:]) >= SHORTEST_SIDES["screen"]:
        return "screens"
    if is_board(task.spaces.observation):
        return "boards"
    return "vectors" if task.choices else "continuous_control"


def _shared_preset(tasks: Sequence[Task]) -> Path:
    return PRESETS / f"{min(map(_kind, tasks), key=KINDS.index)}.yaml"


def _history(config: UniZeroConfig, given: Set[str], of_preset: Mapping[str, Any]) -> dict[str, int]:
    """Return the window, the context and the batch that suit a given window or context."""
    model = config.model
    window = of_preset.get("model.window", model.window)
    if "model.window" not in given:
        return {"model.window": max(window, model.context)} if "model.context" in given else {}
    batch = of_preset.get("learning.batch", config.learning.batch)
    return {
        "model.context": min(model.window, LONGEST_CONTEXT),
        "learning.batch": batch * max(1, window // model.window),  # No fewer steps in an update.
    }


def _own_values(task: Task, repeat: int) -> dict[str, Any]:
    """Return the settings that each task has for itself, whatever else is in the run."""
    learning, collect = LearningSettings(), CollectSettings()
    times = 1 if _kind(task) in ("screens", "boards") else repeat
    shorter = math.sqrt(times)  # A repeat shortens the horizons in decisions, and lengthens them in steps.
    values = {
        "learning.discount": round(of_task(learning.discount, task.id) ** shorter, 4),
        "learning.return_steps": math.ceil(of_task(learning.return_steps, task.id) / shorter),
        "collect.epsilon_steps": math.ceil(of_task(collect.epsilon_steps, task.id) / times),
    }
    actions = "discrete" if task.choices else "continuous"
    values |= read_file(UniZeroConfig, PRESETS / f"{actions}_actions.yaml")
    of_kind = read_file(UniZeroConfig, PRESETS / f"{_kind(task)}.yaml")
    return {key: of_kind.get(key, value) for key, value in values.items()}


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
