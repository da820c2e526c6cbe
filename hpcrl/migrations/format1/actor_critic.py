"""The actor-critic's files in format 1."""

import json
import math
import re
from typing import Any

import numpy as np

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {
    "env.drop": None,
    "env.atari_keywords": False,
    "env.masks": False,
    "model.value_trunk": False,
    "model.normalise_observations": False,
    "learning.normalise_returns": False,
    "eval.share": None,
}

_REWARD_SCALE = "hpcrl.reward_scale"
_STATISTICS = re.compile(r"(^|\.)(standardise|background)\.(shift|scale)$")
_BATCH_NORM = re.compile(r"\.(running_mean|running_var|num_batches_tracked)$")
_MODULES = "trunk", "policy", "value", "value_trunk", "memory"  # In the order of the optimiser's vector.
_WIDTHS = {"dense": 64, "grid": 128, "atari": 512, "elf_atari": 512, "elf_rts": 128}


def model(tree: Tree, settings: Settings) -> Tree:
    architecture = _architecture(tree, settings)
    weights, normalisation = _arrays(tree["weights"], architecture, tree["spaces"])
    notes: Tree = {
        name: tree[name] for name in ("score", "conditions", "steps", "updates", "version") if name in tree
    }
    return trees.with_updates(notes) | {
        "spaces": {"0": _spaces(tree)},
        "architecture": json.dumps(architecture),
        "normalisation": normalisation,
        "weights": weights,
    }


def checkpoint(tree: Tree, settings: Settings) -> None:
    trees.rename_messages(tree, {"Policy": "PolicyUpdate", "Candidate": None})
    first = trees.states(tree, "trainer")[0]
    old = first["model"]
    architecture = _architecture(old, settings)
    first["version"] = tree["counters"]["updates"]
    first["normaliser"] = _normaliser(
        first, _arrays(old["weights"], architecture, old["spaces"])[1], settings
    )
    for state in trees.states(tree, "trainer"):
        if not architecture["own"]:  # The order of a user's parameters is known only to their class.
            for moment in "mean", "square":
                by_name = _by_name(state["optimiser"][moment], old["weights"])
                state["optimiser"][moment] = _weights(by_name, architecture)
    for rollout in [*first.get("waiting", {}).values(), *trees.messages(tree, "Rollout")]:
        rollout["actions"] = rollout["actions"][..., None].astype(np.float32)
        rollout["log_probs"] = np.log(rollout.pop("behaviour"))
    actors = trees.states(tree, "actor")
    for holder in [*actors, *trees.messages(tree, "PolicyUpdate"), *trees.messages(tree, "EvalRequest")]:
        if "weights" in holder:
            weights, normalisation = _arrays(holder["weights"], architecture, old["spaces"])
            holder["weights"] = weights | trees.renamed(normalisation, "normalisation.{}".format)
    for state in actors:
        if "player" in state:
            state["collector"] = {"memory": None} | state.pop("player")


def _architecture(tree: Tree, settings: Settings) -> Tree:
    name, shape = settings["model.name"], tree["spaces"]["low"].shape
    if ":" in name:
        return {"own": name}
    if name == "auto" and len(shape) != 3:
        name = "dense"
    elif name == "auto":
        has_planes_last = shape[0] == shape[1] != shape[2] or shape[2] <= 4 < shape[0]
        name = "atari" if min(shape[:2] if has_planes_last else shape[1:]) >= 36 else "grid"
    old = {"name": name, "width": _WIDTHS.get(name, 0)} | tree.get("architecture", {})
    return {
        "encoders": [old["name"]],
        "hidden": [old["width"]] * 2,
        "activation": old.get("activation", "tanh"),
        "width": old["width"],
        **{flag: bool(old.get(flag)) for flag in ("has_value_trunk", "memory", "normalised")},
        "own": None,
    }


def _arrays(old: Tree, architecture: Tree, spaces: Tree) -> tuple[Tree, Tree]:
    """Return the weights and the normalisation, which were one dictionary."""
    normalisation = {"reward_scale": old.get(_REWARD_SCALE, np.ones(1, np.float32))}
    weights = {name: array for name, array in old.items() if name != _REWARD_SCALE}
    if architecture["own"]:
        return trees.renamed(weights, "own.{}".format), normalisation
    for name in list(filter(_STATISTICS.search, weights)):
        normalisation |= {f"0.{name.rpartition('.')[2]}": weights.pop(name), "0.limit": np.array([10], "f")}
    if architecture["encoders"] == ["dense"] and "0.shift" not in normalisation:
        high = spaces["high"]
        scale = 1 / max(1, int(high.max())) if high.dtype == np.uint8 else 1
        normalisation["0.shift"], normalisation["0.scale"] = (
            np.zeros(high.size, "f"),
            np.full(high.size, scale, "f"),
        )
        normalisation["0.limit"] = np.array([np.inf], "f")
    return _weights(weights, architecture), normalisation


def _weights(old: Tree, architecture: Tree) -> Tree:
    """Put each trunk into an encoder, and join two heads that share one."""
    weights = trees.renamed(old, lambda name: re.sub(r"^(\w*trunk)\.", r"\1.parts.0.", name))
    for kind in () if architecture["has_value_trunk"] else ("weight", "bias"):
        weights[f"heads.{kind}"] = np.concatenate(
            [weights.pop(f"{head}.{kind}") for head in ("policy", "value")]
        )
    return weights


def _by_name(vector: np.ndarray, weights: Tree) -> Tree:
    """Cut one of the optimiser's vectors up. It held convolutions with their input channels last."""

    def place(name: str) -> tuple[Any, ...]:
        module, *layers, kind = name.split(".")
        return (
            _MODULES.index(module),
            [layer.rjust(16) for layer in layers if layer != "layers"],
            kind == "bias",
        )

    names = (
        n for n in weights if n != _REWARD_SCALE and not (_STATISTICS.search(n) or _BATCH_NORM.search(n))
    )
    arrays, start = {}, 0
    for name in sorted(names, key=place):
        shape = weights[name].shape
        own, start = vector[start : start + math.prod(shape)], start + math.prod(shape)
        is_convolution = len(shape) == 4
        own = own.reshape(shape[0], *shape[2:], shape[1]).transpose(0, 3, 1, 2) if is_convolution else own
        arrays[name] = own.reshape(shape)
    if start != len(vector):
        raise ValueError("its optimiser does not fit its weights")
    return arrays


def _normaliser(state: Tree, normalisation: Tree, settings: Settings) -> Tree:
    """A run from a pretrained model kept that model's standardisation, and no moments of observations."""
    shift, scale = (normalisation.get(f"0.{name}", np.zeros(0)) for name in ("shift", "scale"))
    old = state.get("normaliser", {"moments": np.zeros(2)})
    moments = np.zeros(2 + 3 * len(shift))
    moments[: len(old["moments"])] = old["moments"]
    pretrained = np.zeros(1 + 2 * len(shift))
    if len(old.get("pretrained", ())) == len(pretrained):
        pretrained = old["pretrained"]
    elif settings["run.init_from"]:
        pretrained[1:] = np.concatenate([shift, scale])
    return {"moments": moments, "pretrained": pretrained}


def _spaces(tree: Tree) -> Tree:
    """It held the observations as a flat Box, and sometimes what they were before, without bounds."""
    old = tree["spaces"]
    low, high, unflattened = old["low"], old["high"], tree.get("unflattened")
    observations = trees.box(low, high)
    if unflattened:
        observations, _ = _with_bounds(json.loads(unflattened), low.astype("f"), high.astype("f"), 0)
    return {
        "observations": json.dumps(observations),
        "actions": json.dumps(["Discrete", old["actions"], old["first_action"]]),
        "flatten": bool(unflattened),
        "masked": bool(tree.get("masked")),
    }


def _with_bounds(space: list[Any], low: np.ndarray, high: np.ndarray, start: int) -> tuple[list[Any], int]:
    """Return a space whose Boxes have the flat bounds from `start` on, and where its numbers end."""
    kind, content = space[:2]
    if kind in ("Dict", "Tuple"):
        parts = []
        for item in content:
            part, start = _with_bounds(item[1] if kind == "Dict" else item, low, high, start)
            parts.append([item[0], part] if kind == "Dict" else part)
        return [kind, parts], start
    end = start + int(math.prod(content) if kind in ("Box", "MultiBinary") else np.sum(content))
    if kind == "Box":
        space = trees.box(low[start:end].reshape(content), high[start:end].reshape(content))
    return space, end
