"""A trial: one run of a study, with the record of how it stands, which is its trial.json."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from hpcrl.runtime.errors import file_error, say_once
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import RunDirectory, read_json_lines
from hpcrl.tools.settings import Settings, without_credentials

RECORD, LOG = "trial.json", "log.txt"
BEST_SETTINGS, BEST_FOLDER = "best.yaml", "best"  # Of a tuning: its best trial's settings, and its new seeds.
LONGEST_NAME = 120

State = Literal["waiting", "running", "stopped", "finished", "pruned", "failed"]


@dataclass
class Trial:
    path: Path
    app: str
    values: Settings  # All that the user gave. The record has them without credentials.
    varied: list[str]  # The keys that the study varies or tunes.
    state: State = "waiting"
    error: str | None = None
    score: float | None = None
    deaths: int = 0  # Of jobs that it was running in, since it last saved anything new.
    saved_steps: int | None = None  # Those of its checkpoint when it last began.
    reports: dict[str, float] = field(default_factory=dict)  # Tuning: its score at each stage of its budget.
    added: Settings = field(default_factory=dict)  # By the study: the budget, and what its other seeds have.
    is_tuned: bool = False

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the trial in a directory, or None if its record is missing or damaged."""
        if not (path / RECORD).is_file():
            return None
        try:
            (record,) = read_json_lines(path / RECORD)
            return cls(path, **{"is_tuned": has_tuned_name(path), **record})
        except OSError as error:
            raise file_error(f"read {path / RECORD}", error) from error
        except (ValueError, TypeError):
            say_once(f"warning: {path / RECORD} is damaged, so the run's own files stand in for it.")
            return None

    def save(self) -> None:
        record = {name: value for name, value in asdict(self).items() if name != "path"}
        record |= {name: without_credentials(record[name]) for name in ("values", "added")}
        data = json.dumps(record).encode() + b"\n"
        with contextlib.suppress(OSError):
            if (self.path / RECORD).read_bytes() == data:
                return
        write_atomically(self.path / RECORD, data)

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "pruned", "failed")

    def checkpoint_steps(self) -> int | None:
        return RunDirectory(self.path).checkpoint_steps()


def trials_in(folder: Path) -> list[Trial]:
    return [trial for record in sorted(folder.glob(f"*/{RECORD}")) if (trial := Trial.read(record.parent))]


def has_tuned_name(path: Path) -> bool:
    return bool(re.fullmatch(r"trial-\d{4}(_\d+)?", path.name))


def words_of(values: Mapping[str, Any]) -> str:
    """Return values as a user would type them, but without any credential."""
    return " ".join(f"{key}={show(value)}" for key, value in without_credentials(values).items())


def unused_path(folder: Path, varied: Mapping[str, Any], taken: set[str]) -> Path:
    """Return a directory that is named for the varied values, and add its name to those `taken`."""
    parts = [f"{key.rpartition('.')[2]}-{show(value)}" for key, value in without_credentials(varied).items()]
    stem = re.sub(r"[^\w.+-]+", "_", "_".join(parts), flags=re.ASCII).strip("_")[:LONGEST_NAME] or "trial"
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name.lower())
    return folder / name
