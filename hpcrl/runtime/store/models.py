"""Trained models on disk, and the agents made from them."""

import contextlib
import json
import os
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from hpcrl.runtime import catalogue, imports
from hpcrl.runtime.errors import DamagedFile, UsageError
from hpcrl.runtime.settings import Config
from hpcrl.runtime.settings.credentials import restored
from hpcrl.runtime.settings.schema import known_settings
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoint
from hpcrl.runtime.store.files import exists, user_path
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.runtime.store.settings_file import read_settings
from hpcrl.runtime.store.storage import Tree

if TYPE_CHECKING:
    import gymnasium


class Agent(Protocol):
    def make_env(self, **options: Any) -> "gymnasium.Env[Any, Any]":
        """Return the environment, wrapped as in training, with true rewards."""

    def reset(self) -> None:
        """Call before each episode."""

    def act(self, observation: Any) -> Any:
        """Return the greedy action, with search if the agent has one."""


@dataclass(frozen=True)
class SavedModel:
    path: Path
    app: str
    settings: dict[str, Any]
    model: Tree
    device: str = "cpu"  # Where its agent is to run,
    threads: int | None = None  # and on how many threads. None leaves the process as it is.

    def require_task(self, task: str | None) -> None:
        """For a model of one task, which its env.id names."""
        if task not in (None, own := self.settings["env"]["id"]):
            raise UsageError(f"{self.path} plays {own} only, not {task}. Leave task out.")


def write_best(path: Path, app: str, config: Config, model: Tree) -> None:
    """Write a model to be shared. Of `run.*` it has only the seed: the rest tells of one user's machine."""
    settings = config.model_dump(mode="json") | {"run": {"seed": config.run.seed}}
    storage.write(path, app, {"settings": json.dumps(settings), "model": model})


def model_path(run: str | os.PathLike[str]) -> Path:
    """Return the path that a RUN means. Anything of the user's own that is called `pretrained` wins."""
    path = user_path(run)
    return catalogue.PRETRAINED_FILE if run == catalogue.PRETRAINED and not os.path.lexists(path) else path


def read_model(run: str | os.PathLike[str], app: str | None = None) -> SavedModel:
    """Read a run's best.h5, or one file. A checkpoint gives the model that was being trained.

    Only settings of training are kept. A command's own, such as opponents and outputs, are for its user.
    """
    path = model_path(run)
    if not exists(path):
        raise UsageError(f"{run} does not exist. Give a run directory or an .h5 file.")
    directory = RunDirectory(path) if path.is_dir() else None
    if directory:
        path = directory.best_file
        if not exists(path):
            raise UsageError(
                f"{run} holds no best.h5. If it is a run directory, its training command restores that file."
            )
    tree = storage.read(path)
    if app and tree.get("app") != app:
        raise UsageError(f"{path} belongs to {tree.get('app')}, not to {app}.")
    model = Checkpoint.from_tree(tree).model("model", "best") if "roles" in tree else tree.get("model")
    if model is None:
        raise UsageError(f"{path} holds no model. Give a run directory, its best.h5 or a checkpoint.")
    try:
        settings = json.loads(tree["settings"])
        if owner := catalogue.find(tree["app"]):
            settings = known_settings(owner.config, settings)
    except (KeyError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is not a file that hpcrl wrote: its settings cannot be read.") from error
    imports.distrust([settings, model])
    if directory and owner:
        _take_own_settings(directory, owner.config, settings)
    return SavedModel(path, tree["app"], settings, model)


def _take_own_settings(directory: RunDirectory, model: type[Config], settings: dict[str, Any]) -> None:
    """Trust the modules that a run's config.yaml names, and fill in the credentials that it alone has."""
    with contextlib.suppress(UsageError):  # It may be lost, or readable only by the run's owner.
        own = read_settings(model, directory.config_file)
        imports.trust(own)
        if "options" in settings.get("env", ()):
            settings["env"]["options"] = restored(settings["env"]["options"], own.get("env.options"))


def load_agent(saved: SavedModel, task: str | None) -> Agent:
    imports.trust(task)
    app = catalogue.find(saved.app)
    if not app:
        raise UsageError(
            f"{saved.path} belongs to {saved.app!r}, which this hpcrl does not have. If that is an "
            "application of your own, import its module first."
        )
    if not app.agent:
        raise UsageError(f"{saved.path} belongs to {saved.app!r}, whose Application names no agent.")
    return pkgutil.resolve_name(app.agent)(saved, task)
