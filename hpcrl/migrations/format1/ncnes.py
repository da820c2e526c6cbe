"""NCNES's files in format 1."""

import json

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {
    "env.drop": None,
    "env.atari_keywords": False,
    "env.masks": False,
    "evolution.mirrored": False,
    "evolution.same_starts": False,
    "test.share": None,
}


def model(tree: Tree, settings: Settings) -> Tree:
    architecture = json.loads(tree["architecture"])
    observations, actions = architecture.pop("observations"), architecture.pop("actions")
    is_atari = architecture["atari"]
    spaces = {
        "observations": json.dumps(["Box", [4, 84, 84], 0, 255, "uint8"] if is_atari else observations),
        "actions": json.dumps(actions),
        "flatten": not is_atari,
        "masked": bool(tree.get("masked")),
    }
    return {
        "spaces": {"0": spaces},
        "architecture": json.dumps(architecture),
        "normalisation": {"reference_batch" if is_atari else "moments": tree["calibration"]},
        "weights": {"vector": tree["weights"]},
    }


def checkpoint(tree: Tree, settings: Settings) -> None:
    for state in trees.states(tree, "coordinator"):
        state["selection"] = trees.renamed(state.pop("standings"), {"record": "training_record"})
        state["round"] = trees.renamed(state["round"], {"subjects": "ids"})
        state.setdefault("stagnation", None)
    for state in trees.states(tree, "evaluator")[:1]:
        state["population"] = trees.renamed(
            state["population"], lambda name: name.replace("calibration", "normalisation")
        )
