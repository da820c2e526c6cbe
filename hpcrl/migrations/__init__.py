"""Reading what earlier releases stored. No other package knows that there were other formats.

A file is brought up to date in memory as it is read, so a run may mix formats and none is ever rewritten.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hpcrl.migrations import format1

FORMAT_VERSION = 2

Tree = dict[str, Any]


def upgrade(tree: Tree) -> Tree:
    """Return a stored tree in today's format."""
    return format1.upgrade(tree) if tree.get("format_version") == 1 else tree


def upgrade_settings(
    app: str, values: Mapping[str, Any], stored: Callable[[], Mapping[str, Any]] = dict
) -> dict[str, Any]:
    """Return what the dotted values of a run's config.yaml mean today. Today's own stay as they are.

    The file has no version. `stored` returns the dotted settings of the run's newest checkpoint.
    """
    return format1.settings(app, values, stored)


def earlier_datasets(settings: Tree) -> list[Tree]:
    """Return the `settings`, `identity` and `splits` of the image datasets that these settings once gave."""
    from hpcrl.migrations.format1 import robot

    return [robot.dataset(settings)]


def is_retired(key: str) -> bool:
    """Tell whether a config.yaml may hold this key from an earlier release, though nothing reads it."""
    return key in format1.RETIRED_KEYS
