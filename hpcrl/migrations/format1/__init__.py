"""From format 1, which hpcrl 0.1.0 wrote, to format 2. Its early files lack some of what later ones have.

Each application has a module here with `ADDED_KEYS`, the values that settings from before a key existed
meant, and any of these functions. They may change the tree that they are given.

    model(tree, settings) -> tree      a model, wherever it is stored
    checkpoint(tree, settings)         the roles' states and messages, before their models are upgraded
    other(tree) -> tree                a chunk of a replay, an archive or a dataset
    settings(values, tree) -> values   dotted settings, given the model of the same file
    file_settings(values, tree)        those, given the whole file, where a model does not tell enough
    run_settings(values, stored)       those of config.yaml, given what returns the newest checkpoint's
"""

import importlib
import json
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Tree

RETIRED_KEYS: frozenset[str] = frozenset({"loss.skip_gradient", "trainer.batch_by_ranks"})

_MODULES = {name: name for name in ("gomoku", "alphazero", "unizero", "ncnes", "actor_critic", "robot")}
_MODULES["robot.autoencoder"] = "autoencoder"


def upgrade(tree: Tree) -> Tree:
    module = _module_of(tree.get("app"))
    if "roles" not in tree and "model" not in tree:
        return module.other(tree) if hasattr(module, "other") else tree
    states = [state for role in tree.get("roles", ()) for state in trees.states(tree, role)]
    places = [(holder, key) for holder in states or [tree] for key in ("model", "best") if holder.get(key)]
    values = _with_todays_keys(module, trees.dotted(json.loads(tree["settings"])))
    if places and hasattr(module, "settings"):
        values = module.settings(values, next(holder[key] for holder, key in places))
    if places and hasattr(module, "file_settings"):
        values = module.file_settings(values, tree)
    tree["settings"] = json.dumps(trees.nested(values))
    if "roles" in tree:
        tree.setdefault("finished", True)
        if hasattr(module, "checkpoint"):
            module.checkpoint(tree, values)
    for holder, key in places if hasattr(module, "model") else ():
        holder[key] = module.model(holder[key], values)
    return tree


def settings(app: str, values: Mapping[str, Any], stored: Callable[[], Mapping[str, Any]]) -> Tree:
    module = _module_of(app)
    values = _with_todays_keys(module, values)
    return module.run_settings(values, stored) if hasattr(module, "run_settings") else dict(values)


def _with_todays_keys(module: ModuleType, values: Mapping[str, Any]) -> Tree:
    return {**module.ADDED_KEYS, **{key: value for key, value in values.items() if key not in RETIRED_KEYS}}


def _module_of(app: object) -> ModuleType:
    return importlib.import_module(f"{__name__}.{_MODULES.get(str(app), 'own_application')}")
