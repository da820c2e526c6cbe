"""The autoencoder's files in format 1."""

import json

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {"dataset.by_episode": False}


def settings(values: Settings, tree: Tree) -> Tree:
    return _without_nulls(values)


def run_settings(values: Settings, stored: object) -> Tree:
    return _without_nulls(values) if "model.name" in values else dict(values)


def model(tree: Tree, settings: Settings) -> Tree:
    record = encoder(tree["encoder"])
    record["weights"] |= trees.renamed(tree["decoder"], "decoder.{}".format)
    notes = {name: tree[name] for name in ("loss", "score", "conditions") if name in tree}
    if "score" not in notes and notes.get("loss") is not None:
        notes |= {"score": -notes["loss"], "conditions": repr(settings["learning.velocity_weight"])}
    return notes | record


def encoder(old: Tree) -> Tree:
    """Return the record of an encoder, which a policy may carry too."""
    sizes = {"colour_filters": False, "temperature": 1.0} | json.loads(old["model"])
    sizes["points"] = sizes["points"] or _points(sizes["name"])
    camera = json.loads(old["camera"])
    spaces = {
        "observations": json.dumps(["Box", [3, camera["height"], camera["width"]], 0, 255, "uint8"]),
        "actions": json.dumps(["Box", [sizes["points"], 2], -1.0, 1.0, "float32"]),
        "flatten": False,
        "masked": False,
    }
    return {
        "spaces": {"0": spaces},
        "architecture": json.dumps({"model": sizes, "camera": camera}),
        "normalisation": {},
        "weights": trees.renamed(old["weights"], "encoder.{}".format),
    }


def _without_nulls(values: Settings) -> Tree:
    name = values["model.name"]
    meant = {"model.points": _points(name), "learning.velocity_weight": 0.1 if name == "dsae" else 0.0}
    return dict(values) | {key: value for key, value in meant.items() if values.get(key) is None}


def _points(name: str) -> int:
    return 30 if name == "keynet" else 16
