"""Importing the modules that settings name. A name that only a model file has given imports nothing."""

import contextlib
import importlib
import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from hpcrl.runtime.errors import UsageError

_named_by_user: set[str] = set()
_named_by_files: set[str] = set()


def trust(settings: Any) -> None:
    """Note the names in settings that the user gave, or that a run's config.yaml holds."""
    _named_by_user.update(_names_in(settings))


def distrust(tree: Any) -> None:
    """Note the names anywhere in a model file."""
    _named_by_files.update(_names_in(tree))


def import_named(key: str, name: str, module: str) -> ModuleType:
    """Import the `module` of a setting such as key=module:attribute."""
    if module.rpartition(".")[2] == "__main__" and module not in sys.modules:
        raise UsageError(f"{key}={name} names a program. Put the code in a plain module.")
    require_trusted(key, name, module)
    try:
        return importlib.import_module(module)
    except (ImportError, SyntaxError, TypeError) as error:  # A relative name gives the TypeError.
        raise UsageError(
            f"{key}={name}: {module} cannot be imported ({error}). Install it, or add its directory to "
            "PYTHONPATH."
        ) from error


def require_trusted(key: str, value: Any, module: str | None = None) -> None:
    """Refuse a setting that would import a module which only a model file has named."""
    for name in _names_in(value):
        needed = module or name.partition(":")[0]
        if name in _named_by_files and name not in _named_by_user and needed not in sys.modules:
            raise UsageError(
                f"the model needs the module {needed}, and a model file is not allowed to import code. If "
                f"you trust it, add {shlex.quote(f'{key}={name}')} to the command, or in Python import it "
                "first."
            )


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _names_in(item)
    elif isinstance(value, str):
        if ":" in value or value.startswith("pettingzoo/"):
            yield value
        with contextlib.suppress(ValueError, RecursionError):  # Parts of a model are stored as JSON.
            yield from _names_in(json.loads(value))
