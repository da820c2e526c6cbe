"""Finding code by name: a built-in piece, or the user's own as 'module:attribute'."""

from collections.abc import Mapping
from typing import Any

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.imports import import_named


def look_up(key: str, name: str, known: Mapping[str, Any]) -> Any:
    """Return what the setting `key` names."""
    if name in known:
        return known[name]
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise UsageError(f"{key}={name} is unknown. Use one of {', '.join(known)}, or my_module:name.")
    contents = vars(import_named(key, name, module_name))
    if not callable(contents.get(attribute)):
        own = [word for word, value in contents.items() if getattr(value, "__module__", "") == module_name]
        raise UsageError(
            f"{key}={name}: {module_name} has no class or function {attribute}. "
            f"It defines {', '.join(own) or 'none'}."
        )
    return contents[attribute]
