"""The actor-critic's files in format 1."""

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


def checkpoint(tree: Tree, settings: Settings) -> None:
    trees.rename_messages(tree, {"Policy": "PolicyUpdate", "Candidate": None})
