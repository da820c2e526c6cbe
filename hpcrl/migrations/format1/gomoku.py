"""Gomoku's files in format 1."""

from hpcrl.migrations.format1 import board_games, trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {
    "network.lines": False,
    "network.points": 0,
    "network.shapes": False,
    "network.dilated": False,
    "search.solver": False,
    "selfplay.balanced": 0.0,
    "selfplay.opening_stones": 0,
    "selfplay.agree_draws": False,
    "replay.recent": 1.0,
    "replay.obvious": 1.0,
    "replay.value_lambda": 1.0,
    "replay.max_lag": None,
    "trainer.halve_at": None,
    "trainer.muon": False,
    "trainer.value_weight": 1.0,
    "trainer.averaging": 0.0,
    "trainer.shape_prior": False,
}

_NEW_NAMES = {
    "lines.sent": "lines.source_embedding",
    "lines.loudness": "lines.distance_weights",
    "lines.listening": "lines.destination_embedding",
}
_SHAPE_PLANES, _LINE_PLANES, _MOST_STONE_PLANES = 20, 5, 18


def model(tree: Tree, settings: Settings) -> Tree:
    network, size = _describe(tree["weights"]), settings["board.size"]
    planes = tree["weights"]["stem.weight"].shape[1] + (
        _LINE_PLANES if network["architecture"]["lines"] else 0
    )
    return board_games.model(network, tree["updates"], [[planes, size, size], 0, 255, "uint8"], size * size)


def checkpoint(tree: Tree, settings: Settings) -> None:
    board_games.checkpoint(tree, settings, _describe, lambda old: model(old, settings))


def _describe(old: Tree) -> Tree:
    channels, planes = old["stem.weight"].shape[:2]
    lines, shapes = "lines.mix" in old, planes > _MOST_STONE_PLANES
    stone_planes = planes - _SHAPE_PLANES if shapes else planes
    architecture = {
        "lines": lines,
        "blocks": len(old["lines.mix"]) if lines else sum(name.endswith(".second.weight") for name in old),
        "channels": channels,
        "points": int(old["points"][0]) if "points" in old else 0,
        "history": (stone_planes - 2) // 2,
        "shapes": shapes,
        "dilated": "blocks.0.dilated.weight" in old,
    }
    weights = trees.renamed(old, lambda name: _NEW_NAMES.get(name, name.replace(".dilated.", ".first.")))
    weights.pop("points", None)
    return {"architecture": architecture, "weights": weights, "normalisation": {}}
