"""Every game of self-play, in files whose number follows the moves played, and not the ranks or the time.

Clusters limit the number of files. So a trainer's games wait in its checkpoints until they fill one.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcrl.alphazero.experience import Games
from hpcrl.runtime.errors import DamagedFile
from hpcrl.runtime.job import Job
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoint, Checkpoints
from hpcrl.runtime.store.storage import Tree

COLUMNS = "moves", "lengths", "outcomes"
MOVES_PER_FILE = 1_000_000


class Archive:
    """One trainer's games that no file holds yet. `description` is stored with them."""

    def __init__(self, job: Job, description: Mapping[str, Any], saved: Sequence[Tree]) -> None:
        self._job, self._description = job, dict(description)
        own = saved[job.index :: job.group.size]  # There may be fewer trainers than before.
        self._parts: list[Tree] = [state["unarchived"] for state in own if "unarchived" in state]

    def add(self, games: Games) -> None:
        self._parts.append({name: getattr(games, name) for name in COLUMNS})

    def state(self) -> Tree:
        """Write a file if the games fill one or the job is ending, and otherwise return them."""
        if not self._parts:
            return {}
        games = {name: np.concatenate([part[name] for part in self._parts]) for name in COLUMNS}
        if len(games["moves"]) < MOVES_PER_FILE and not self._job.stopping:
            self._parts = [games]
            return {"unarchived": games | self._description}
        self._job.chunks.archive(games | self._description)
        self._parts = []
        return {}


def read_archive(run: Path, app: str) -> Iterator[Tree]:
    """Yield the files, and then the games that wait in the newest checkpoint."""
    checkpoint = _newest_readable(Checkpoints(run, app))
    for path in sorted(run.glob("archive/*.h5")):
        # A file for a checkpoint that was never finished repeats the games that wait in this one.
        if not checkpoint or path.name[:8] <= f"{checkpoint.serial:08d}":
            yield storage.read(path)
    for state in checkpoint.states("trainer") if checkpoint else ():
        if "unarchived" in state:
            yield state["unarchived"]


def _newest_readable(checkpoints: Checkpoints) -> Checkpoint | None:
    for serial in reversed(checkpoints.serials()):
        try:
            return checkpoints.read(serial)
        except DamagedFile:
            continue
    return None
