"""Finding code by name: a built-in piece, or the user's own as 'module:attribute'."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from hpcrl.runtime.errors import UsageError


def look_up(key: str, name: str, known: Mapping[str, Any], *, may_import: bool = True) -> Any:
    """Return what the setting `key` names. A name that comes from a model file may not import anything."""
    if name in known:
        return known[name]
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise UsageError(f"{key}={name} is unknown. Use one of {', '.join(known)}, or my_module:name.")
    if not may_import and module_name not in sys.modules:
        raise UsageError(
            f"the model needs the module {module_name}, and a model file is not allowed to import code. If "
            f"you trust it, add {key}={name} to the command, or in Python import it before hpcrl.load."
        )
    try:
        contents = vars(importlib.import_module(module_name))
    except (ImportError, SyntaxError, TypeError) as error:  # A relative name gives the TypeError.
        raise UsageError(
            f"{key}={name}: {module_name} cannot be imported ({error}). Install it, or add its directory "
            "to PYTHONPATH."
        ) from error
    if not callable(contents.get(attribute)):
        own = [word for word, value in contents.items() if getattr(value, "__module__", "") == module_name]
        raise UsageError(
            f"{key}={name}: {module_name} has no class or function {attribute}. "
            f"It defines {', '.join(own) or 'none'}."
        )
    return contents[attribute]
