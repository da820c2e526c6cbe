"""The robot's files in format 1."""

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

ADDED_KEYS = {"env.drop": None, "algorithm.recipe": "reference", "eval.share": None}


def checkpoint(tree: Tree, settings: Settings) -> None:
    trees.rename_messages(tree, {"Orders": "PolicyUpdate", "Candidate": None})
