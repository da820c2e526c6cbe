"""Training and commands in the test's own process, which has torch and the kernels already."""

import json
import pkgutil

import hpcrl
from hpcrl.gomoku.app import APP
from hpcrl.runtime.runner import resolve
from tests import launch

TINY = launch.ROOT / "tests/gomoku/tiny.yaml"


def train(directory, *words, file=TINY):
    settings = resolve.given_values(APP.config, [f"run.dir={directory}", *words])
    return hpcrl.train("gomoku", settings, files=file)


def command(name, *words):
    """Do what `hpcrl gomoku NAME WORDS` does."""
    (found,) = (command for command in APP.commands if command.name == name)
    words, count = list(map(str, words)), len(found.arguments)
    arguments = [words[:count]] if found.several_runs else words[:count]
    pkgutil.resolve_name(found.run)(
        *arguments, resolve.given_values(found.settings or APP.config, words[count:])
    )


def printed_json(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1])
