"""`pbrain-hpcrl`: the `engine` command under a name that Piskvork accepts."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from hpcrl.runtime import entry
from hpcrl.runtime.catalogue import PRETRAINED_FILE


def main() -> NoReturn:
    """Managers pass no arguments and pick the working directory, so the model is found without either."""

    def command() -> int:
        from hpcrl.gomoku.app import APP
        from hpcrl.runtime.runner.cli import dispatch

        words, beside = sys.argv[1:], Path(sys.argv[0]).absolute().with_name("best.h5")
        if not words or ("=" in words[0] and not os.path.exists(words[0])):
            words.insert(
                0, os.environ.get("HPCRL_MODEL") or str(beside if beside.exists() else PRETRAINED_FILE)
            )
        return dispatch(APP, ["engine", *words])

    entry.run_and_exit(command)
