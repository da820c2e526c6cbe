"""Opening a run directory: the settings to use, the checkpoint to resume from, and the attempt's record."""

import datetime
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

import hpcrl
from hpcrl.runtime import dashboards, resolve
from hpcrl.runtime.application import Application
from hpcrl.runtime.checkpoints import Checkpoints
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.files import write_atomically
from hpcrl.runtime.job import Resume
from hpcrl.runtime.models import read_model
from hpcrl.runtime.placement import Layout
from hpcrl.runtime.progress import plain_table
from hpcrl.runtime.rundir import RunDirectory
from hpcrl.runtime.settings import Config, saved_values
from hpcrl.runtime.settings_text import show, to_yaml


def resolve_config(app: Application, arguments: Sequence[str]) -> Config:
    """Later wins: the defaults, the settings saved in run.dir, the files, then key=value."""
    given = resolve.given_values(app.config, arguments)
    given.setdefault("run.dir", app.config().run.dir)  # type: ignore[call-arg]
    if not isinstance(given["run.dir"], str):
        raise UsageError("run.dir must be the path of a directory.")
    directory = RunDirectory(given["run.dir"])
    owner = directory.app()
    if owner and owner != app.name:
        raise UsageError(f"{directory.path} holds a run of {owner}, not of {app.name}. Use another run.dir.")
    has_settings = owner and directory.config_file.exists()
    saved = resolve.file_values(app.config, directory.config_file) if has_settings else {}
    return resolve.build(app.config, (saved or _inherited(app, given.get("run.init_from"))) | given)


def _inherited(app: Application, source: object) -> dict[str, Any]:
    if not app.inherited or not isinstance(source, str):
        return {}
    try:
        values = saved_values(app.config, read_model(source, app.name).settings)
    except UsageError:
        return {}  # The role that needs the weights reports it. `config` may run before they exist.
    return {key: values[key] for key in app.inherited if key in values}


class Opening:
    """Done by the leader. Nothing is changed on disk before `commit`."""

    def __init__(self, app: Application, config: Config, layout: Layout, directory: RunDirectory) -> None:
        self._app, self._config, self._layout, self._directory = app, config, layout, directory
        self._checkpoints = Checkpoints(directory.path, app.name)
        self._changes: dict[str, list[Any]] = {}
        self._resume = Resume()

    def find_resume(self) -> Resume:
        directory = self._directory
        if self._config.run.wandb_project:
            dashboards.import_wandb()
        if directory.app() or self._checkpoints.serials():
            directory.claim()
        elif taken := [p.name for p in (directory.best_file, directory.metrics_file) if os.path.exists(p)]:
            raise UsageError(f"{directory.path} holds no run, and a new one would replace its {taken[0]}.")
        checkpoint = self._checkpoints.newest_good(warn=say)
        if checkpoint:
            fix = f"Keep it, or start a new run.dir with run.init_from={directory.path}."
            resolve.refuse_fixed_changes(
                self._config, checkpoint.settings, source=str(directory.path), fix=fix
            )
            self._changes = resolve.changes(self._config, checkpoint.settings)
            same_work = all(key.startswith("run.") for key in self._changes)
            exact = same_work and checkpoint.mail is not None and len(self._layout.hardware) == 1
            self._resume = Resume(checkpoint.serial, checkpoint.counters, exact)
        elif directory.has_had_a_checkpoint():
            raise UsageError(
                f"the checkpoints of {directory.path} are gone, and starting over would replace its results. "
                f"Use a new run.dir, with run.init_from={directory.path} to keep the model."
            )
        return self._resume

    def commit(self) -> None:
        directory, resume = self._directory, self._resume
        directory.claim()
        self._checkpoints.discard_after(resume.serial)
        if not directory.app() and directory.config_file.exists():  # The user's own, comments and all.
            directory.config_file.replace(directory.path / "config.original.yaml")
        directory.add_attempt(self._attempt())
        write_atomically(directory.config_file, to_yaml(self._config).encode())
        say(plain_table(self._layout.table()))
        if resume.serial:
            say(f"Resuming {directory.path} at {resume.counters}.")
        for key, (old, new) in self._changes.items():
            say(f"Changed: {key} from {show(old)} to {show(new)}.")

    def _attempt(self) -> dict[str, Any]:
        layout = self._layout
        return {
            "app": self._app.name,
            "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "resumed_from": asdict(self._resume.counters),
            "ranks": len(layout.hardware),
            "roles": {kind.name: layout.ranks_of(kind.name) for kind in self._app.roles},
            "hosts": [rank.host for rank in layout.hardware],
            "devices": {
                k.name: [s.device for s in layout.seats if s.role == k.name] for k in self._app.roles
            },
            "versions": versions(with_mpi=len(layout.hardware) > 1),
            "changed": self._changes,
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "wandb_id": dashboards.wandb_id(self._directory) if self._config.run.wandb_project else None,
        }


def versions(*, with_mpi: bool) -> dict[str, str]:
    found = {"hpcrl": hpcrl.__version__, "python": platform.python_version()}
    for package in ("torch", "numpy", "numba", "onnxruntime", "gymnasium", "h5py", "mpi4py"):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "missing"
    if with_mpi:
        from hpcrl.runtime import mpi

        found["mpi"] = mpi.library()
    return found
