"""Finding the runs that a command line names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.study.trial import RECORD

MAX_DEPTH = 4  # Enough for runs/experiment/variant/seed, and no crawl through a whole file system.
_OWN_FOLDERS = ("checkpoints", "replay", "archive", "tensorboard", "wandb")


def one_run(place: str | Path) -> RunDirectory | None:
    """Return the run that a directory is, or that an .h5 file belongs to."""
    path = Path(place).expanduser()
    if path.suffix == ".h5" and os.path.isfile(path):
        path = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    directory = RunDirectory(path)
    return directory if directory.app() else None


def find_runs(places: Sequence[str], *, with_trials: bool = False) -> list[RunDirectory]:
    """Return each run once. A place that is not a run stands for all runs below it.

    with_trials: include a study's trials that failed, or were stopped, before their runs began.
    """
    found: dict[Path, RunDirectory] = {}
    for place in places:
        path = Path(place).expanduser()
        if not os.path.exists(path):
            raise UsageError(f"{place} does not exist. Give a run directory, or a folder of them.")
        runs = [run] if (run := one_run(path)) else list(_below(path, MAX_DEPTH, with_trials))
        if not runs:
            raise UsageError(f"{place} is not a run directory, and holds none: no attempts.jsonl was found.")
        for run in runs:
            found.setdefault(run.path.resolve(), run)
    return list(found.values())


def _below(folder: Path, depth: int, with_trials: bool) -> Iterator[RunDirectory]:
    """Find the runs below a folder, also inside runs: jobs/seeds.slurm may put its seeds in a used one."""
    _, names, _ = next(os.walk(folder), (None, [], []))
    is_run = one_run(folder)
    for name in sorted(names, key=_natural_order) if depth else ():
        if not name.startswith(".") and not (is_run and name in _OWN_FOLDERS):
            if one_run(folder / name) or (with_trials and os.path.isfile(folder / name / RECORD)):
                yield RunDirectory(folder / name)
            yield from _below(folder / name, depth - 1, with_trials)


def _natural_order(name: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)
