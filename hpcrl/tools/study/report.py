"""`hpcrl report`: groups of runs compared by their scores on fresh episodes."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from hpcrl.rl.scores import interval_text
from hpcrl.runtime.comm.world import Group, narrowed
from hpcrl.runtime.errors import Fault, UsageError, say
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.runs import find_runs
from hpcrl.tools.study import comparison
from hpcrl.tools.study.scoring import fresh_score, kept_score
from hpcrl.tools.study.trial import Trial, what_matters


def print_report(places: Sequence[str], out: str | None, *, as_json: bool) -> None:
    path = output_path(out, ".html", ".htm") if out else None
    report, groups = make_report(places)
    if path:
        from hpcrl.tools.study.page import page

        write_output(path, page(places, tables(report), report["notes"], groups).encode(errors="replace"))
        say(f"Wrote {path}.")
    if as_json:
        print(json.dumps(report))
    else:
        parts = [f"{title}\n{plain_table(rows)}" for title, rows in tables(report).items()]
        print("\n\n".join([*parts, "\n".join(report["notes"])]).rstrip())


def make_report(places: Sequence[str]) -> tuple[dict[str, Any], list[comparison.Group]]:
    """Return what --json prints, and the groups behind it."""
    scored, failed, left_out = [], [], []
    found = [(run, Trial.read(run.path)) for run in find_runs(places, with_trials=True)]
    varied = {key for _, trial in found if trial for key in trial.varied}
    for run, trial in found:
        state, error = _standing(run, trial)
        if state == "finished":
            try:
                scored.append((run, _settings(run, varied), _score(run)))
            except (UsageError, Fault) as problem:
                state, error = "failed", f"it cannot be scored: {problem}"
        if state == "failed":
            failed.append({"run": str(run.path), "error": error})
        elif state != "finished":
            left_out.append({"run": str(run.path), "state": state})
    groups = comparison.grouped(scored)
    rows = [
        {"settings": group.settings, **comparison.summary([group.scores]), "scores": group.scores}
        | {"directories": [str(run.path) for run in group.runs]}
        for group in groups
    ]
    overall = [{"settings": m, **comparison.summary(tasks)} for m, tasks in comparison.across_tasks(groups)]
    notes = _notes(groups, rows, overall, left_out)
    report = {"groups": rows, "across_tasks": overall, "failed": failed, "left_out": left_out, "notes": notes}
    return report, groups


def tables(report: Mapping[str, Any]) -> dict[str, list[list[Any]]]:
    """Return the report's tables by their titles, each with its headings first."""
    found = {}
    if report["groups"]:
        found["Scores on fresh episodes"] = _scores_table(report["groups"])
    if report["across_tasks"]:
        title = "Across tasks, where a task's worst run has 0 and its best has 1"
        found[title] = _scores_table(report["across_tasks"])
    if report["failed"]:
        found["Failed"] = [["run", "why"], *([one["run"], one["error"]] for one in report["failed"])]
    return found


def _scores_table(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    keys = list(dict.fromkeys(key for row in rows for key in row["settings"]))
    table: list[list[Any]] = [[*keys, "runs", "mean", "95% interval", "IQM", "95% interval"]]
    for row in rows:
        settings = [show(row["settings"].get(key, "-")) for key in keys]
        of_iqm = interval_text({"low": row["iqm_low"], "high": row["iqm_high"]})
        table.append([*settings, row["runs"], row["mean"], interval_text(row), row["iqm"], of_iqm])
    return table


def _notes(
    groups: Sequence[comparison.Group],
    rows: Sequence[Mapping[str, Any]],
    overall: Sequence[Mapping[str, Any]],
    left_out: Sequence[Mapping[str, str]],
) -> list[str]:
    tasks: dict[str, list[Mapping[str, Any]]] = {}
    for group, row in zip(groups, rows, strict=True):
        tasks.setdefault(f" on {group.task}" if group.task else "", []).append(row)
    if overall:
        tasks[" across tasks"] = list(overall)
    notes = [note for where, members in tasks.items() if (note := comparison.caution(members, where))]
    if states := Counter(run["state"] for run in left_out):
        notes.append(f"Left out: {', '.join(f'{count:,} {state}' for state, count in states.items())}.")
    return notes if groups else [*notes, "No run has finished with a score."]


def _standing(run: RunDirectory, trial: Trial | None) -> tuple[str, str | None]:
    if trial and trial.state in ("failed", "pruned"):
        return trial.state, trial.error
    status = run.status()
    state = status.get("state", "stopped")
    if state == "running" and not run.is_live():
        return (
            ("stopped", None) if trial else ("failed", "the job was killed, or ended before it could say why")
        )
    return state, status.get("error")


def _settings(run: RunDirectory, varied: set[str]) -> dict[str, Any]:
    try:
        sections = YAML(typ="safe", pure=True).load(run.config_file)
        flat = {
            f"{name}.{key}": value
            for name, section in sections.items()
            if isinstance(section, dict)
            for key, value in section.items()
        }
        flat |= {name: value for name, value in sections.items() if not isinstance(value, dict)}
    except (OSError, YAMLError, AttributeError, ValueError) as error:
        raise UsageError("its config.yaml cannot be read.") from error
    return {"app": run.app(), **what_matters(flat, varied)}


def _score(run: RunDirectory) -> float:
    if (score := kept_score(run)) is None:
        say(f"Scoring {run.path}.")
        with narrowed(Group()):
            score = fresh_score(run)
    if score is None:
        raise UsageError(f"{run.app()} has no eval command here.")
    if not math.isfinite(score):
        raise UsageError(f"its score is {score}.")
    return score
