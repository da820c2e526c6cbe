"""The defaults of a new run that follow from its tasks."""

import contextlib
import math
from collections.abc import Set
from typing import Any, NamedTuple

from hpcrl.envs.construction import is_known_atari
from hpcrl.rl.settings import default_budget, probing, steps_of_episodes
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import read_model
from hpcrl.unizero.config import CONTINUOUS_WEIGHTS, DISCRETE_WEIGHTS, UniZeroConfig
from hpcrl.unizero.tasks import describe_task

WIDTHS = (6, 32), (64, 64), (math.inf, 128)  # Up to so many inputs, so many channels.


class Recipe(NamedTuple):
    """What a run has whose tasks are all of one suite."""

    steps: int  # For each task.
    settings: dict[str, Any]


RECIPES = {
    "dm_control": Recipe(
        250_000,
        {
            "model.width": 64,
            "model.layers": 1,
            "model.window": 1,
            "model.context": 1,
            "collect.games": 16,
            "collect.epsilon_steps": 4000,
            "collect.hold": 2,
            "learning.batch": 128,
            "learning.discount": 0.97,
            "learning.return_steps": 3,
            "learning.final_rate_share": 0.1,
            "eval.episodes": 5,
        },
    ),
    "MinAtar": Recipe(
        800_000,
        {
            "model.width": 64,
            "model.layers": 1,
            "model.window": 1,
            "model.context": 1,
            "model.egocentric_radius": 3,
            "collect.games": 128,
            "collect.steps": 8,
            "collect.final_epsilon": 0.005,
            "learning.batch": 128,
            "learning.updates_per_step": 0.03,
            "learning.rate": 1.5e-3,
            "learning.final_rate_share": 0.1,
            "learning.return_steps": 6,
            "loss.latent": 1,
        },
    ),
    "Atari": Recipe(
        100_000,
        {
            "model.width": 32,
            "model.window": 4,
            "model.context": 4,
            "model.image_encoder": "keypoints",
            "model.bins": 61,
            "model.bin_limit": 4.5,
            "search.simulations": 12,
            "collect.games": 8,
            "collect.epsilon_steps": 10_000,
            "collect.hold": 2,
            "replay.capacity": 15_000,
            "learning.updates_per_step": 0.25,
            "learning.discount": 0.97,
            "learning.final_rate_share": 0.1,
            "loss.value": 2,
            "loss.policy": 0.3,
            "eval.episodes": 4,
        },
    ),
}
# A recipe's value of each first key is left out if any of the others is given, since it might not suit them.
SUITS = {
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


def defaults(config: UniZeroConfig, given: Set[str]) -> dict[str, Any]:
    names = config.env.tasks
    suites = {"Atari" if is_known_atari(name) else name.partition("/")[0] for name in names}
    recipe = RECIPES.get(suites.pop()) if len(suites) == 1 else None
    values: dict[str, Any] = default_budget(
        config,
        given,
        lambda: recipe.steps * len(names) if recipe else steps_of_episodes(names, 200, least=200_000),
    )
    if recipe:
        values |= {
            key: value for key, value in recipe.settings.items() if given.isdisjoint(SUITS.get(key, ()))
        }
    if repeats := _action_repeats(config):
        values["env.action_repeat"] = repeats
    values = {key: value for key, value in values.items() if key not in given}
    # Where the tasks differ in kind, these stay null, and each task has its own.
    if len(are_atari := {is_known_atari(name) for name in names}) == 1:
        values["learning.clip_rewards"] = are_atari.pop()
    with probing():
        tasks = [describe_task(config.env, name) for name in names]
        inputs = max(math.prod(task.shown_shape) for task in tasks)
        values.setdefault("model.width", next(width for most, width in WIDTHS if inputs <= most))
        if len({bool(task.choices) for task in tasks}) == 1:
            weights = DISCRETE_WEIGHTS if tasks[0].choices else CONTINUOUS_WEIGHTS
            values = {f"loss.{name}": weight for name, weight in weights.items()} | values
    return values


def _action_repeats(config: UniZeroConfig) -> dict[str, int]:
    """Return each task's usual repeat, or the one with which run.init_from learnt it."""
    names = config.env.tasks
    repeats = {name: n for name in names for start, n in ACTION_REPEATS.items() if name.startswith(start)}
    if config.run.init_from:
        with contextlib.suppress(UsageError):  # The trainer reports a model that cannot be read.
            saved = read_model(config.run.init_from, "unizero")
            theirs = saved.settings["env"].get("action_repeat", {})
            repeats |= {task["id"]: theirs.get(task["id"], 1) for task in saved.model["tasks"]}
    return {name: repeats[name] for name in names if repeats.get(name, 1) > 1}
