"""The applications that come with hpcrl. A stored file only chooses among these: it never names a module."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcrl.runtime.application import Application

APPLICATIONS = ("gomoku", "unizero", "ncnes", "actor_critic", "robot", "robot.autoencoder")


def find(name: str) -> "Application | None":
    """Return None for a name that is not one of ours, such as that of a user's own application."""
    if name not in APPLICATIONS:
        return None
    return pkgutil.resolve_name(f"hpcrl.{name}.app:APP")
