"""A trial: one run of a study, with the record of how it stands, which is its trial.json."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import RunDirectory, read_json_lines

RECORD, LOG = "trial.json", "log.txt"
BUDGETS = "run.steps", "run.updates", "run.minutes"
LONGEST_NAME = 120

State = Literal["waiting", "running", "stopped", "finished", "pruned", "failed"]


@dataclass
class Trial:
    path: Path
    app: str
    values: dict[str, Any]  # All that was given, by dotted key.
    varied: list[str]  # The keys that the study varies or tunes.
    state: State = "waiting"
    error: str | None = None
    score: float | None = None
    deaths: int = 0  # Of jobs that it was running in, since it last saved anything new.
    saved_steps: int | None = None  # Those of its checkpoint when it last began.
    reports: dict[str, float] = field(default_factory=dict)  # Tuning: its score at each stage of its budget.

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the trial in a directory, or None if it holds none."""
        if not (path / RECORD).is_file():
            return None
        try:
            (record,) = read_json_lines(path / RECORD)
            return cls(path, **record)
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"{path / RECORD} is damaged. Delete it: the run itself is kept.") from error

    def save(self) -> None:
        record = {name: value for name, value in asdict(self).items() if name != "path"}
        write_atomically(self.path / RECORD, json.dumps(record).encode() + b"\n")

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "pruned", "failed")

    def checkpoint_steps(self) -> int | None:
        return RunDirectory(self.path).checkpoint_steps()


def trials_in(folder: Path) -> list[Trial]:
    return [trial for record in sorted(folder.glob(f"*/{RECORD}")) if (trial := Trial.read(record.parent))]


def what_matters(settings: Mapping[str, Any], varied: Collection[str]) -> dict[str, Any]:
    """Return dotted settings without those that only say where and how a run is carried out."""
    kept = {"run.seed", "run.init_from", *BUDGETS, *varied}
    return {key: value for key, value in settings.items() if key in kept or not key.startswith("run.")}


def unused_path(folder: Path, varied: Mapping[str, Any], taken: set[str]) -> Path:
    """Return a directory that is named for the varied values, and add its name to those `taken`."""
    text = "_".join(f"{key.rpartition('.')[2]}-{show(value)}" for key, value in varied.items())
    stem = re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII).strip("_")[:LONGEST_NAME] or "trial"
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name.lower())
    return folder / name
