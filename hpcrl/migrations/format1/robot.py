"""The robot's files in format 1."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable

import numpy as np

from hpcrl.migrations.format1 import autoencoder, trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {"env.drop": None, "algorithm.recipe": "reference", "eval.share": None, "model.name": "dense"}

# What a null meant: in a task with goals, in any other, and in any other under the reference recipe.
_NULLS = {
    "observation.standardise": (True, True, False),
    "sac.hindsight": (True, False, False),
    "sac.hidden": ([64, 64], [128, 128], [256, 256]),
    "sac.residual_width": (0, 64, 0),
    "sac.rate": (1e-3, 1e-3, 3e-4),
    "sac.discount": (0.95, 0.99, 0.99),
    "sac.alpha": (0.2, 0.1, 1.0),
    "sac.tau": (0.005, 0.01, 0.005),
    "sac.policy_every": (1, 2, 1),
    "sac.final_updates_per_step": (None, 0.25, None),
    "eval.every_steps": (1000, 10_000, 10_000),
    "eval.selection_episodes": (20, 5, 5),
}
_MANY_INPUTS = 64  # With more, the recommended recipe's networks were twice as wide.
_FIRST_ROUND = 2048  # PPO's steps.


def file_settings(values: Settings, tree: Tree) -> Tree:
    states = [state for role in tree.get("roles", ()) for state in trees.states(tree, role)]
    models = [holder[key] for holder in states or [tree] for key in ("model", "best") if holder.get(key)]
    meant = _meant_by_nulls(values, models[0], _had_goals(values, models))
    return dict(values) | {key: value for key, value in meant.items() if values.get(key) is None}


def run_settings(values: Settings, stored: Callable[[], Settings]) -> Tree:
    if "model.memory" in values:  # It is in format 2.
        return dict(values)
    nulls = [key for key in (*_NULLS, "sac.target_entropy") if values.get(key) is None]
    if values.get("eval.every_seconds") and "eval.every_steps" in nulls:
        nulls.remove("eval.every_steps")
    resolved = stored() if nulls else {}
    return dict(values) | {key: resolved.get(key) for key in nulls}


def model(tree: Tree, settings: Settings) -> Tree:
    old, is_sac = tree["weights"], settings["algorithm.name"] == "sac"
    weights = _weights(old, settings)
    if is_sac:
        weights.setdefault("log_alpha", np.log([settings["sac.alpha"]], dtype=np.float32))
    notes: Tree = {name: tree[name] for name in ("score", "conditions", "steps", "updates") if name in tree}
    if tree["encoder"]:
        notes["image_encoder"] = autoencoder.encoder(tree["encoder"])
    spaces = {name: tree[name] for name in ("observations", "actions")} | {"flatten": True, "masked": False}
    return notes | {
        "spaces": {"0": spaces},
        "architecture": json.dumps(
            _sac_architecture(old, settings) if is_sac else _ppo_architecture(settings)
        ),
        "normalisation": {
            "reward_scale": old.get("input.reward_scale", np.ones(1, np.float32)),
            "0.shift": old["input.shift"],
            "0.scale": old["input.scale"],
            "0.limit": old.get("input.limit", np.array([np.inf], np.float32)),
        },
        "weights": weights,
    }


def checkpoint(tree: Tree, settings: Settings) -> None:
    tree["mail"] = None  # No role read its messages after a resume.
    (state,) = trees.states(tree, "trainer")
    weights = state["model"]["weights"]
    state["normaliser"] = _normaliser(state.get("normaliser", {}), weights, settings)
    if settings["algorithm.name"] == "ppo":
        names = [name for name in weights if not name.startswith("input.")]
        state["optimiser"] = _optimiser(state.pop("learner")["optimiser"], names, weights, settings)
        # The count of rounds decides only how far a round has grown, as the steps did.
        state["version"] = max(
            tree["counters"]["steps"] // _FIRST_ROUND, int(tree["counters"]["updates"] > 0)
        )
        return
    learner, old = state["learner"], state["learner"]["optimisers"]
    learner["targets"] = _weights(learner["targets"], settings)
    learner["optimisers"] = {
        network: _optimiser(old[network], [n for n in weights if n.startswith(network)], weights, settings)
        for network in ("critics", "policy")
    }
    for moment in "mean", "square":  # Alpha has always stepped with the policy.
        learner["optimisers"]["policy"][moment]["log_alpha"] = old["alpha"][moment]
    state["pending_updates"], state["unfinished"] = state.pop("updates_owed"), state.pop("open")


def other(tree: Tree) -> Tree:
    if "splits" in tree:  # A dataset's index.
        tree["settings"] = json.dumps({"seed_streams": False} | json.loads(tree["settings"]))
    return tree


def dataset(settings: Tree) -> Tree:
    """Return the settings, identity and splits of the dataset that today's settings gave in format 1.

    Episode i had the seed `seed + i`, and sequences were dealt to the splits one by one.
    """
    stored = {key: value for key, value in settings.items() if key != "seed_streams"}
    count = settings["dataset"]["sequences"]
    stream = np.random.SeedSequence(settings["seed"], spawn_key=(zlib.crc32(b"split"),))
    order = np.random.default_rng(stream).permutation(count)
    splits = np.split(order, [count - 2 * (count // 4), count - count // 4])
    return {
        "settings": stored | {"seed_streams": False},
        "identity": hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest(),
        "splits": dict(zip(("train", "validation", "test"), splits, strict=True)),
    }


def _meant_by_nulls(values: Settings, model: Tree, has_goals: bool) -> Tree:
    is_recommended = values["algorithm.recipe"] == "recommended"
    column = 0 if has_goals else 1 if is_recommended else 2
    meant: Tree = {key: choices[column] for key, choices in _NULLS.items()}
    if is_recommended and len(model["weights"]["input.shift"]) > _MANY_INPUTS:
        meant["sac.hidden"] = [2 * width for width in meant["sac.hidden"]]
        meant["sac.residual_width"] *= 2
    if values.get("sac.hidden"):
        meant["sac.residual_width"] = 0
    if values.get("eval.every_seconds"):
        meant["eval.every_steps"] = None
    meant["sac.hindsight"] &= values["algorithm.name"] == "sac"
    return meant | {"sac.target_entropy": -float(np.prod(json.loads(model["actions"])[1]))}


def _had_goals(values: Settings, models: list[Tree]) -> bool:
    """Tell from what a run stored. It asked its environment, which needed a `compute_reward` as well."""
    kind, content = json.loads(models[0]["observations"])[:2]
    parts = {name for name, _ in content} if kind == "Dict" else set()
    uses_camera = values["observation.keypoints"] or values["observation.feature_points"]
    if values.get("sac.hindsight") or uses_camera:
        return bool(values.get("sac.hindsight"))
    if not parts >= {"achieved_goal", "desired_goal"}:
        return parts <= {"immeasurable", "measurable"} and "immeasurable" in parts
    with_goals = _meant_by_nulls(values, models[0], True)
    if values["algorithm.name"] == "sac" and values.get("sac.hidden") is None:
        return models[0]["weights"]["policy.0"].shape[1] == with_goals["sac.hidden"][0]
    seeds = re.findall(r"range\((\d+), (\d+)\)", " ".join(one.get("conditions", "") for one in models))
    if seeds and values.get("eval.selection_episodes") is None:
        return int(seeds[-1][1]) - int(seeds[-1][0]) == with_goals["eval.selection_episodes"]
    return True


def _sac_architecture(old: Tree, settings: Settings) -> Tree:
    actions = old[f"policy.{len(settings['sac.hidden'])}"].shape[1] // 2
    return {
        "encoders": ["dense"],
        "hidden": settings["sac.hidden"],
        "residual_width": settings["sac.residual_width"],
        "privileged": old["critics.0"].shape[2] - old["policy.0"].shape[2] - actions,
        "own": None,
        "method": "sac",
    }


def _ppo_architecture(settings: Settings) -> Tree:
    return {
        "encoders": ["dense"],
        "hidden": settings["ppo.hidden"],
        "activation": "tanh",
        "width": settings["ppo.hidden"][-1],
        "has_value_trunk": True,
        "memory": False,
        "normalised": settings["observation.standardise"],
        "own": None,
    }


def _weights(old: Tree, settings: Settings) -> Tree:
    """A layer was one array [members, outputs, inputs + 1], with the bias last."""
    weights: Tree = {name: old[name].ravel() for name in ("log_alpha", "log_std") if name in old}
    for name, layers in old.items():
        network, _, number = name.partition(".")
        for member, layer in enumerate(layers) if number.isdigit() else ():
            prefix = _layer_name(network, member, int(number), settings)
            weights[f"{prefix}.weight"], weights[f"{prefix}.bias"] = layer[:, :-1].copy(), layer[:, -1].copy()
    return weights


def _layer_name(network: str, member: int, number: int, settings: Settings) -> str:
    if settings["algorithm.name"] == "ppo":
        trunk = "trunk" if network == "policy" else "value_trunk"
        return network if number == len(settings["ppo.hidden"]) else f"{trunk}.parts.0.{2 * number}"
    if network == "policy":
        return f"policy.{2 * number}"
    layer = ("embed", "widen", "narrow", "head")[number] if settings["sac.residual_width"] else 2 * number
    return f"critics.{member}.{layer}"


def _optimiser(old: Tree, names: Iterable[str], weights: Tree, settings: Settings) -> Tree:
    """Each of Adam's moments was one vector, which held the weights of these names in sorted order."""
    names, state = sorted(names), {"steps": old["steps"]}
    ends = np.cumsum([weights[name].size for name in names])
    for moment in "mean", "square":
        pieces = zip(names, np.split(old[moment], ends[:-1]), strict=True)
        state[moment] = _weights({name: own.reshape(weights[name].shape) for name, own in pieces}, settings)
    return state


def _normaliser(old: Tree, weights: Tree, settings: Settings) -> Tree:
    """A run from a pretrained model kept that model's normalisation, and no moments of its own."""
    shift, scale = weights["input.shift"], weights["input.scale"]
    moments = [old.get("returns", np.zeros(2)), old.get("inputs", np.zeros((3, len(shift)))).ravel()]
    pretrained = np.zeros(1 + 2 * len(shift))
    if settings.get("run.init_from"):
        pretrained[:] = np.concatenate([weights.get("input.reward_scale", [1]), shift, scale])
    return {"moments": np.concatenate(moments), "pretrained": old.get("pretrained", pretrained)}
