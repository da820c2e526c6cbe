"""Prints the directory that a training or `sweep` line will use, for jobs/common.sh.

python -m hpcrl.tools.locate [sweep] APP [FILE.yaml ...] [key=value ...]

It reads the words and their files alone. Resolving the settings would make an environment, which may be slow.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from hpcrl.runtime import entry
from hpcrl.runtime.runner import experiment, resolve
from hpcrl.runtime.store.files import user_path
from hpcrl.tools.cli import parser
from hpcrl.tools.study.request import find_app


def directory_of(words: Sequence[str]) -> Path:
    if words[0] == "sweep":
        options, further = parser().parse_known_args(words)
        app = find_app(options.app)
        given = resolve.given_values(app.config, [*options.settings, *further])
        given = {"run.dir": f"runs/{app.name}-study", **given}
    else:
        app = find_app(words[0])
        given = resolve.given_values(app.config, words[1:])
    return user_path(experiment.directory_name(app, given))


def _print_it() -> int:
    print(directory_of(sys.argv[1:]))
    return 0


if __name__ == "__main__":
    entry.run_and_exit(_print_it)
