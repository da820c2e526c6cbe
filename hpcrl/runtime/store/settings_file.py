"""Reading a YAML file of settings, which may be the config.yaml of a run from an earlier release."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hpcrl import migrations
from hpcrl.runtime.settings.reading import read_file
from hpcrl.runtime.settings.schema import flatten, leaves
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.rundir import RunDirectory


def read_settings(model: type[BaseModel], path: Path) -> dict[str, Any]:
    """Return a file's values by dotted key. A run's own config.yaml means that run in every release."""
    values = read_file(model, path, ignores=migrations.is_retired)
    directory = RunDirectory(path.parent)
    if path != directory.config_file or not (app := directory.app()):
        return values

    def stored() -> dict[str, Any]:
        return flatten(model, Checkpoints(directory.path, app).newest_settings() or {})

    known = dict(leaves(model))
    return {
        key: value for key, value in migrations.upgrade_settings(app, values, stored).items() if key in known
    }
