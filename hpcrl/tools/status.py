"""How a run stands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcrl.runtime.budget import Counters
from hpcrl.runtime.checkpoints import Checkpoints
from hpcrl.runtime.errors import DamagedFile, UsageError, say
from hpcrl.runtime.progress import plain_table
from hpcrl.runtime.rundir import RunDirectory, read_json_lines


def status(run: str | Path) -> dict[str, Any]:
    """Return the live figures of a running job, and otherwise those that a resume would start from."""
    directory = RunDirectory(run)
    if directory.path.suffix == ".h5":
        folder = directory.path.parent
        directory = RunDirectory(folder.parent if folder.name == "checkpoints" else folder)
    app = directory.app()
    if not app:
        raise UsageError(f"{run} is not a run directory: it has no attempts.jsonl.")
    live, written = directory.is_live(), directory.status()
    state, error = written.get("state", "running"), written.get("error")
    counters = Counters()
    if live and written:
        state, error = "running", None
        counters = Counters(**{name: written[name] for name in asdict(counters)})
    else:
        if state == "running":
            state, error = "failed", "the job was killed, or ended before it could say why"
        try:
            checkpoint = Checkpoints(directory.path, app).newest_good(warn=say)
            counters = checkpoint.counters if checkpoint else counters
        except DamagedFile as damage:
            state, error = "failed", str(damage)
    rows = [row for row in read_json_lines(directory.metrics_file) if live or row["steps"] <= counters.steps]
    attempts = directory.attempts()
    return {
        "app": app,
        "state": state,
        "steps": counters.steps,
        "updates": counters.updates,
        "minutes": counters.seconds / 60,
        "cpu_hours": counters.cpu_seconds / 3600,
        "attempts": len(attempts),
        "ranks": attempts[-1]["ranks"],
        "error": error,
        "metrics": {
            name: value for row in rows for name, value in row.items() if name not in asdict(counters)
        },
    }


def print_status(run: str, *, as_json: bool) -> int:
    report = status(run)
    if as_json:
        print(json.dumps(report))
    else:
        metrics = report.pop("metrics")
        print(plain_table([[name, value] for name, value in report.items() if value is not None]))
        if metrics:
            print("\n" + plain_table(sorted(metrics.items())))
    return 0
