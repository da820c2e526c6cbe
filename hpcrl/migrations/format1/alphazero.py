"""The other board games' files in format 1."""

import math

from hpcrl.migrations.format1 import board_games, trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS: Tree = {}


def model(tree: Tree, settings: Settings) -> Tree:
    network = _describe(tree["weights"])
    inputs, actions = network["architecture"]["inputs"], network["architecture"]["actions"]
    return board_games.model(network, tree["updates"], [inputs, -math.inf, math.inf, "float32"], actions)


def checkpoint(tree: Tree, settings: Settings) -> None:
    board_games.checkpoint(tree, settings, _describe, lambda old: model(old, settings))


def _describe(old: Tree) -> Tree:
    weights = trees.renamed(old, {"places": "position_embedding"})
    normalisation = {name: weights.pop(name) for name in ("scale", "exchange") if name in old}
    architecture = {
        "inputs": list(old["scale"].shape),
        "actions": len(old["policy.bias"]),
        "blocks": sum(name.endswith(".second.weight") for name in old),
        "channels": len(old["stem.bias"]),
        "point_actions": "point_policy.weight" in old,
        "linear_up_to": float(weights.pop("linear_up_to")[0]) if "linear_up_to" in old else None,
    }
    return {"architecture": architecture, "weights": weights, "normalisation": normalisation}
