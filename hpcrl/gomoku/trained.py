"""A trained model, with the settings to play it by."""

from collections.abc import Mapping
from typing import Any, TypeVar

from hpcrl.alphazero.config import PLAYING_SIMULATIONS
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import SavedModel

Settings = TypeVar("Settings", bound=GomokuConfig)


def playing_config(model: type[Settings], saved: SavedModel | None, given: Mapping[str, Any]) -> Settings:
    """Return the settings to play by. A model plays on any board, and searches more than in training."""
    if not saved:
        return resolve.build(model, given)
    unbound = {name: section for name, section in saved.settings.items() if name not in ("run", "board")}
    defaults = {f"board.{key}": value for key, value in saved.settings["board"].items()}
    defaults |= {
        "search.simulations": PLAYING_SIMULATIONS,
        "search.keep_subtree": False,
        "search.solver": True,
    }
    return resolve.over_saved(model, unbound, defaults | dict(given))
