"""Opening a run directory: the checkpoint to resume from, and the attempt's record."""

import datetime
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import hpcrl
from hpcrl.runtime.application import Application
from hpcrl.runtime.comm.placement import Layout, unusable_gpu_advice
from hpcrl.runtime.errors import DamagedFile, UsageError, say
from hpcrl.runtime.job import Resume
from hpcrl.runtime.report import dashboards
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.runner import experiment, resolve
from hpcrl.runtime.settings import Config
from hpcrl.runtime.settings.schema import flatten
from hpcrl.runtime.settings.yaml_text import show, to_yaml
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.claim import Claim
from hpcrl.runtime.store.files import exists, write_atomically
from hpcrl.runtime.store.models import write_best


class RunSetup:
    """The leader's opening of a run. Before `commit`, only the claim's heartbeat is written."""

    def __init__(
        self, app: Application, config: Config, given_keys: Sequence[str], layout: Layout, claim: Claim
    ) -> None:
        self._app, self._config, self._given_keys, self._layout = app, config, given_keys, layout
        self._claim, self._directory = claim, claim.directory
        self._checkpoints = Checkpoints(claim.directory.path, app.name)
        self._attempts_seen = 0
        self._changes: dict[str, list[Any]] = {}
        self._resume = Resume()

    def find_resume(self) -> Resume:
        directory, name = self._directory, self._config.run.dir
        if self._config.run.wandb_project:
            dashboards.import_wandb()
        if directory.app() or self._checkpoints.serials():
            self._claim.take()
            self._attempts_seen = len(directory.attempts())
        elif taken := [p.name for p in (directory.best_file, directory.metrics_file) if exists(p)]:
            raise UsageError(f"{name} holds no run, and a new one would replace its {taken[0]}.")
        checkpoint = self._checkpoints.newest_good(warn=say)
        if checkpoint:
            fix = f"Keep it, or start a new run.dir with run.init_from={name}."
            resolve.refuse_fixed_changes(self._config, checkpoint.settings, source=name, fix=fix)
            self._changes = resolve.changes(self._config, checkpoint.settings)
            experiment.refuse_another_experiment(name, self._changes)  # config.yaml may have been edited.
            if checkpoint.finished and checkpoint.counters.progress(self._config.run) >= 1:
                experiment.refuse_changes_after_the_end(name, self._changes)
            same_work = all(key.startswith("run.") for key in self._changes)
            exact = same_work and checkpoint.mail is not None and len(self._layout.hardware) == 1
            self._resume = Resume(
                checkpoint.serial, checkpoint.counters, exact, checkpoint.finished, frozenset(self._changes)
            )
        elif directory.has_had_a_checkpoint():
            raise UsageError(
                f"the checkpoints of {name} are gone, and starting over would replace its results. "
                f"Use a new run.dir, with run.init_from={name} to keep the model."
            )
        return self._resume

    def restore_best(self) -> None:
        """Write best.h5 again from a finished run's checkpoint, if it is missing or damaged."""
        try:
            storage.verified_bytes(self._directory.best_file)
        except DamagedFile as damage:
            checkpoint = self._checkpoints.read(self._resume.serial)
            if model := checkpoint.model("best"):
                config = resolve.build(self._app.config, flatten(self._app.config, checkpoint.settings))
                write_best(self._directory.best_file, self._app.name, config, model)
                say(f"warning: {damage} It is now restored from the checkpoint.")

    def commit(self) -> None:
        directory, resume = self._directory, self._resume
        self._claim.take()  # Only now for a new run, so that bad settings leave no directory.
        self._claim.refresh()
        if self._claim.lost_to or len(directory.attempts()) != self._attempts_seen:
            raise UsageError(
                f"another job began in {self._config.run.dir} while this one was starting, so this one has "
                "changed nothing. Start it again once that has ended, or use another run.dir."
            )
        self._checkpoints.discard_after(resume.serial)
        if not directory.app() and directory.config_file.exists():  # The user's own, comments and all.
            directory.config_file.replace(directory.path / "config.original.yaml")
        directory.add_attempt(self._attempt())
        write_settings(directory.config_file, self._config)
        say(plain_table(self._layout.table()))
        if advice := unusable_gpu_advice(self._layout.hardware):
            say(f"warning: {advice}")
        if resume.serial:
            say(f"Resuming {self._config.run.dir} at {resume.counters}.")
        elif preset := self._app.preset(self._config):
            say(f"The defaults for this task come from the preset {preset}.")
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
                k.name: [s.device for s in layout.instances if s.role == k.name] for k in self._app.roles
            },
            "gpus": {name: self._describe_gpu(identity) for identity, name in layout.gpu_names.items()},
            "versions": versions(with_mpi=len(layout.hardware) > 1),
            "given": list(self._given_keys),
            "changed": self._changes,
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "wandb_id": dashboards.wandb_id(self._directory) if self._config.run.wandb_project else None,
        }

    def _describe_gpu(self, identity: str) -> dict[str, Any]:
        users = self._layout.users_of(identity)
        roles = list(dict.fromkeys(user.role for user in users))
        return {"host": self._layout.hardware[users[0].rank].host, "roles": roles}


def write_settings(path: Path, config: Config) -> None:
    """Write a config as YAML. If it holds a credential, only its owner may read it."""
    text = to_yaml(config, with_credentials=True)
    write_atomically(path, text.encode(), private=text != to_yaml(config))


def versions(*, with_mpi: bool) -> dict[str, str]:
    found = {"hpcrl": hpcrl.__version__, "python": platform.python_version()}
    for package in ("torch", "numpy", "numba", "onnxruntime", "gymnasium", "h5py", "mpi4py"):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "missing"
    if with_mpi:
        from hpcrl.runtime.comm import mpi

        found["mpi"] = mpi.library()
    return found
