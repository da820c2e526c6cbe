"""Loading OpenSpiel's games (Lanctot et al. 2019, arXiv:1908.09453)."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from hpcrl.runtime.errors import UsageError, import_extra, suggestion

IN_PYTHON = "python_"  # The names of OpenSpiel's games that are not in C++ begin so.


def load_game(game_string: str, setting: str, advice: str = "") -> Any:
    """Return a `pyspiel.Game`. An error blames the `setting`, and for an unknown name adds the `advice`."""
    pyspiel = import_extra("pyspiel", "openspiel")
    if re.search(r"file\w*\s*=", game_string):  # The string may come from a model file.
        raise UsageError(f"{setting} reads a file, and hpcrl plays no such game.")
    name = game_string.partition("(")[0]
    if IN_PYTHON in game_string or name not in pyspiel.registered_names():
        import_extra("open_spiel.python.games", "openspiel")  # Importing them registers them.
    if name not in pyspiel.registered_names():
        nearest = suggestion(name, pyspiel.registered_names())
        raise UsageError(f"{setting}: OpenSpiel has no such game. {nearest} {advice}".rstrip())
    with blame(setting):
        return pyspiel.load_game(game_string)


@contextlib.contextmanager
def blame(setting: str) -> Iterator[None]:
    """Report OpenSpiel's errors as bad input."""
    try:
        yield
    except (RuntimeError, ValueError, LookupError) as error:
        raise UsageError(f"{setting} cannot be loaded: {' '.join(str(error).split())}") from error
