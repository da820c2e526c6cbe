"""Runs with default networks as earlier releases stored them, and what those releases made of them.

COMMIT/NAME.tar.xz holds `run/` and any dataset, and COMMIT/NAME.json what was recorded. They stand for users'
runs, so they are never made again. `python -m tests.stored_runs CHECKOUT` adds those that a release lacks.
"""

import json
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class StoredRun:
    release: str
    name: str

    def __str__(self):
        return f"{self.release}/{self.name}"

    @property
    def archive(self):
        return FOLDER / f"{self}.tar.xz"

    @cached_property
    def recorded(self):
        return json.loads((FOLDER / f"{self}.json").read_text())

    def unpack(self, directory):
        """Return the run's directory. Its settings name paths relative to `directory`."""
        with tarfile.open(self.archive) as archive:
            archive.extractall(directory, filter="data")
        return Path(directory, "run")


RUNS = [StoredRun(path.parent.name, path.stem) for path in sorted(FOLDER.glob("*/*.json"))]
