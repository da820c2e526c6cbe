"""NCNES's files in format 1."""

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


def checkpoint(tree: Tree, settings: Settings) -> None:
    trees.rename_messages(
        tree,
        {
            "Task": None,
            "Result": None,
            "Ready": None,
            "Update": None,
            "Change": None,
            "Shutdown": None,
            "Dismissal": None,
        },
    )
