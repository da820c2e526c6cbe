"""A run's score on fresh episodes: what its application's `eval` gives, kept in the run as score.json."""

import contextlib
import hashlib
import io
import json
from typing import Any

from hpcrl.runtime import catalogue
from hpcrl.runtime.application import import_code
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import RunDirectory, read_json_lines

SCORE = "score.json"
HEADER_BYTES = 512  # A model file's checksum is in these.


def kept_score(run: RunDirectory) -> float | None:
    """Return the score of the run's present best.h5, if it has been measured."""
    with contextlib.suppress(OSError):
        for kept in read_json_lines(run.path / SCORE):
            if kept.get("model") == _fingerprint(run):
                return kept["score"]
    return None


def fresh_score(run: RunDirectory) -> float | None:
    """Return the kept score, or measure it in this process. An application without `eval` has none."""
    if (score := kept_score(run)) is not None:
        return score
    app = catalogue.find(run.app() or "")
    commands = [command for command in app.commands if command.name == "eval"] if app else []
    if not commands:
        return None
    place: Any = [str(run.path)] if commands[0].several_runs else str(run.path)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        import_code(commands[0].run)(place, {})
    summary = json.loads(printed.getvalue().splitlines()[-1])
    with contextlib.suppress(Fault):  # The run may be someone else's.
        write_atomically(
            run.path / SCORE, json.dumps(summary | {"model": _fingerprint(run)}).encode() + b"\n"
        )
    return summary["score"]


def _fingerprint(run: RunDirectory) -> str:
    with run.best_file.open("rb") as file:
        return hashlib.sha256(file.read(HEADER_BYTES)).hexdigest()
