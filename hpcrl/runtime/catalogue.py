"""The applications, by name. A stored file only chooses among these: it never names a module."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrl.runtime.application import Application

APPLICATIONS = ("gomoku", "alphazero", "unizero", "ncnes", "actor_critic", "robot", "robot.autoencoder")
# The model that comes with the package, and the word that stands for it.
PRETRAINED, PRETRAINED_FILE = "pretrained", Path(__file__).parents[1] / "gomoku" / "pretrained.h5"

_registered: dict[str, "Application"] = {}


def register(app: "Application") -> None:
    """Make an application known by its name. Every `Application` does so when it is made."""
    _registered[app.name] = app


def find(name: str) -> "Application | None":
    """Return one of ours, or one whose module this process has imported. Otherwise return None."""
    if name in APPLICATIONS:
        return pkgutil.resolve_name(f"hpcrl.{name}.app:APP")
    return _registered.get(name)
