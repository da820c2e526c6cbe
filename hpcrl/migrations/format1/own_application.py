"""The files of a user's own application in format 1. It may have the shared `env` and `eval` sections."""

from hpcrl.migrations.format1.trees import Settings, Tree, with_updates

ADDED_KEYS = {"env.drop": None, "env.atari_keywords": False, "eval.share": None}


def model(tree: Tree, settings: Settings) -> Tree:
    return with_updates(tree)
