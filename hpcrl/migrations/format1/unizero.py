"""UniZero's files in format 1."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {
    "env.masks": False,
    "env.drop": None,
    "env.atari_keywords": False,
    "model.egocentric_radius": 0,
    "model.keypoints": 32,
    "model.token_shift": False,
    "learning.normalise_observations": False,
    "learning.normalise_rewards": False,
    "eval.share": None,
}

# What a null meant for a task with discrete actions, and for one with continuous actions.
_LOSS_WEIGHTS = {
    "loss.reward": (1.0, 0.1),
    "loss.value": (0.5, 0.1),
    "loss.policy": (1.0, 0.1),
    "loss.entropy": (0.005, 0.05),
}
_BY_TASK = *_LOSS_WEIGHTS, "learning.clip_rewards"
_NOT_ARCHITECTURE = "model.context", "model.dropout"


def settings(values: Tree, tree: Tree) -> Tree:
    tasks = tree["tasks"]
    meant = {
        key: _by_task({task["id"]: discrete if task["choices"] else continuous for task in tasks})
        for key, (discrete, continuous) in _LOSS_WEIGHTS.items()
    }
    meant["learning.clip_rewards"] = _by_task({task["id"]: _is_atari(task) for task in tasks})
    return _without_nulls(values, meant)


def run_settings(values: Tree, stored: Callable[[], Settings]) -> Tree:
    has_nulls = any(key in values and values[key] is None for key in _BY_TASK)
    return _without_nulls(values, stored() if has_nulls else {})


def model(tree: Tree, settings: Settings) -> Tree:
    tasks = tree["tasks"]
    gave_masks = tree.get("gave_masks", np.zeros(len(tasks), np.bool_)).tolist()
    architecture = {
        "tasks": [{"id": task["id"], "planes_last": _has_planes_last(task)} for task in tasks],
        "model": {
            key.removeprefix("model."): value
            for key, value in settings.items()
            if key.startswith("model.") and key not in _NOT_ARCHITECTURE
        },
    }
    notes: Tree = {name: tree[name] for name in ("updates", "returns", "ranges") if name in tree}
    if "target" in tree:
        notes["target"] = _weights(tree["target"])
    return notes | {
        "spaces": {str(number): _spaces(task, gave_masks[number]) for number, task in enumerate(tasks)},
        "architecture": json.dumps(architecture),
        "normalisation": {
            f"task{number}.{name}": array
            for number in range(len(tasks))
            for name, array in _normalisation(tree, number).items()
        },
        "weights": _weights(tree["weights"]),
    }


def checkpoint(tree: Tree, settings: Settings) -> None:
    states = trees.states(tree, "trainer")
    for replay in (replay for state in states for replay in state["replays"].values()):
        replay.setdefault("stagnation", None)
    first = states[0]
    evaluated = first.pop("judged")
    first["evaluations"] = {
        "updates_at_last": evaluated["updates"],
        "steps": evaluated.get("played", 0),
        "is_best_stale": "played" not in evaluated,  # The first release evaluated on other episodes.
        "scores": first.pop("standings"),
    }
    first["collected"], first["pending_updates"] = first.pop("played"), first.pop("updates_owed")
    tasks, normaliser = first["model"]["tasks"], first.pop("normaliser", {})
    first["normalisers"] = {
        str(number): _normaliser(normaliser, first["model"], number) for number in range(len(tasks))
    }
    first["rewarded_steps"] = first["collected"][:, 0].copy()
    first["replays_have_masks"] = [task.get("masked", False) for task in tasks]


def other(tree: Tree) -> Tree:
    """Upgrade a replay's chunk of rows, or that of the changes to older rows."""
    names = {"offers": "sampled_actions", "revised": "reanalysed"}
    if "rows" in tree:
        tree["rows"] = trees.renamed(tree["rows"], names)
        # The first release stored rewards that were not finite.
        np.nan_to_num(tree["rows"]["reward"], copy=False, posinf=0, neginf=0)
    return trees.renamed(tree, names)


def _without_nulls(values: Tree, meant: Settings) -> Tree:
    meant = {key: meant.get(key) for key in _BY_TASK} | {"eval.simulations": values.get("search.simulations")}
    return {key: meant.get(key) if value is None else value for key, value in values.items()}


def _by_task(values: Tree) -> Any:
    distinct = set(values.values())
    return distinct.pop() if len(distinct) == 1 else values


def _is_atari(task: Tree) -> bool:
    """Tell by the id, or else by the screen and the 18 actions that every game had."""
    has_screen = task["is_image"] and task["shown_shape"] == [64, 64, 3] and task["choices"] == 18
    return has_screen or bool(re.search(r"(^|:)ALE/|(NoFrameskip|Deterministic)-v\d+$", task["id"]))


def _has_planes_last(task: Tree) -> bool:
    if not task["is_image"]:
        return False
    shape, stored = task["shown_shape"], task.get("planes_last")
    return shape[2] < shape[0] if stored is None else stored


def _spaces(task: Tree, gave_masks: bool) -> Tree:
    observations = ["Box", task["shown_shape"], *([0, 255, "uint8"] if task["is_image"] else [])]
    actions = ["Discrete", task["choices"], task["first_choice"]]
    if not task["choices"]:
        bounds = np.array([task["action_low"], task["action_high"]], task.get("action_type", "float32"))
        actions = trees.box(*bounds.reshape(2, *task["action_shape"]))
    return {
        "observations": task.get("unflattened") or json.dumps(observations),
        "actions": json.dumps(actions),
        "flatten": not task["is_image"],
        "masked": task.get("masked", False) or gave_masks,
    }


def _weights(old: Tree) -> Tree:
    """Return the weights without the standardisation of vectors, which they held."""
    kept = {
        name: array for name, array in old.items() if not re.match(r"encoders\..*\.(centre|scale)$", name)
    }
    return trees.renamed(kept, lambda name: re.sub(r"\.likings$", ".logit_weights", name))


def _normalisation(old_model: Tree, number: int) -> Tree:
    task = old_model["tasks"][number]
    reward_scale = old_model["reward_scales"][number] if "reward_scales" in old_model else 1
    normalisation = {"reward_scale": np.array([reward_scale], np.float32)}
    if not task["is_image"]:
        encoder = "encoders." + task["id"].replace(".", "_")
        normalisation["0.shift"] = old_model["weights"][f"{encoder}.centre"]
        normalisation["0.scale"] = old_model["weights"][f"{encoder}.scale"]
        normalisation["0.limit"] = np.array([np.inf], np.float32)
    return normalisation


def _normaliser(old: Tree, old_model: Tree, number: int) -> Tree:
    """Return one task's statistics, which were a row of a table for all."""
    task = old_model["tasks"][number]
    inputs = 0 if task["is_image"] else math.prod(task["shown_shape"])
    moments = old["moments"][number, : 2 + 3 * inputs].copy() if old else np.zeros(2 + 3 * inputs)
    pretrained = old["pretrained"][str(number)] if "pretrained" in old else np.zeros(1 + 2 * inputs)
    if number in old.get("fixed", ()):  # It kept the normalisation of run.init_from.
        own = _normalisation(old_model, number)
        arrays = [own[name] for name in ("reward_scale", "0.shift", "0.scale") if name in own]
        pretrained = np.concatenate(arrays, dtype=np.float64)
    return {"moments": moments, "pretrained": pretrained}
