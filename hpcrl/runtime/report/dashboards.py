"""Copies of a run's metrics for TensorBoard, and for Weights & Biases."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from hpcrl.runtime.errors import import_extra, say
from hpcrl.runtime.settings import Config
from hpcrl.runtime.store.rundir import RunDirectory

# By default wandb also sends the command line, which may hold a credential, and describes the machine.
_ONLY_METRICS = {
    "console": "off",
    "silent": True,
    "host": "hpcrl",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class TensorBoard:
    """Writes events itself, since TensorBoard's own writer hides a full disk in a thread."""

    def __init__(self, directory: RunDirectory, resumed_steps: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder = directory.path / "tensorboard"
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{len(directory.attempts()):06d}"
        self._event, self._writer = Event, RecordWriter((folder / name).open("wb", buffering=0))
        self._emit(file_version="brain.Event:2")
        # This makes TensorBoard hide what an earlier attempt logged after its last checkpoint.
        self._emit(step=resumed_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, steps: int, numbers: dict[str, float]) -> None:
        self._emit(step=steps, summary={"value": [{"tag": t, "simple_value": v} for t, v in numbers.items()]})

    def _emit(self, **fields: Any) -> None:
        self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())


class Wandb:
    """All attempts are one wandb run. Trouble with wandb ends its copy, and never the training."""

    def __init__(self, directory: RunDirectory, config: Config) -> None:
        self._run: Any = None
        self._first_step = 0
        if not config.run.wandb_project:
            return
        wandb = import_wandb()
        with self._tolerating_failure():
            self._run = wandb.init(
                project=config.run.wandb_project,
                id=wandb_id(directory),
                name=_without_place(config.run.dir)[-128:],
                dir=directory.path,
                config=config.model_dump(mode="json", exclude={"run": {"dir", "init_from"}}),
                allow_val_change=True,
                resume="allow",
                settings=wandb.Settings(**_ONLY_METRICS),
            )
            self._first_step = self._run.step  # wandb cannot take back what was logged before a kill.
            place = f"offline, to {directory.path / 'wandb'}" if self._run.offline else f"to {self._run.url}"
            say(f"wandb logs {place}.")

    def write(self, steps: int, numbers: dict[str, float]) -> None:
        with self._tolerating_failure():
            if self._run and steps >= self._first_step:
                self._run.log(numbers, step=steps)

    def close(self, status: int) -> None:
        with self._tolerating_failure():
            if self._run:
                self._run.finish(exit_code=status)
        self._run = None

    @contextlib.contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            say(
                f"warning: the run goes on without wandb, which failed: {str(error).rstrip('.')}. "
                "On nodes without internet, set WANDB_MODE=offline."
            )


def _without_place(directory: str) -> str:
    """Return a run's name: its directory, or of an absolute one only the last two parts."""
    path = Path(directory)
    return str(Path(*path.parts[1:][-2:])) if path.is_absolute() else directory


def import_wandb() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    return import_extra("wandb", "wandb")


def wandb_id(directory: RunDirectory) -> str:
    """Return the id that an attempt has recorded, or a new one."""
    recorded = (attempt["wandb_id"] for attempt in directory.attempts() if attempt.get("wandb_id"))
    return next(recorded, secrets.token_hex(8))
