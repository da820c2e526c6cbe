"""`hpcrl report`: groups of runs compared by their scores on fresh episodes."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from hpcrl.rl.scores import interval_text
from hpcrl.rl.statistics import Bounds
from hpcrl.runtime.errors import say
from hpcrl.runtime.report.progress import plain_table, readable
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.tools.comparison.across import across_tasks
from hpcrl.tools.comparison.groups import Group, by_task, caution, grouped
from hpcrl.tools.comparison.intervals import estimate_iqm, estimate_mean
from hpcrl.tools.comparison.results import Result, read_results

FIGURES = "mean", "low", "high", "iqm", "iqm_low", "iqm_high"

Row = Mapping[str, Any]


def print_report(places: Sequence[str], out: str | None, *, as_json: bool) -> None:
    path = output_path(out, ".html", ".htm") if out else None
    report, groups = make_report(places)
    if path:
        from hpcrl.tools.comparison.page import page

        write_output(path, page(places, tables(report), report["notes"], groups).encode(errors="replace"))
        say(f"Wrote {path}.")
    if as_json:
        print(json.dumps(report))
    else:
        parts = [f"{title}\n{plain_table(rows)}" for title, rows in tables(report).items()]
        print("\n\n".join([*parts, "\n".join(report["notes"])]).rstrip())


def make_report(places: Sequence[str]) -> tuple[dict[str, Any], list[Group]]:
    """Return what --json prints, and the groups behind it."""
    results = read_results(places)
    groups = grouped(results)
    methods, incomplete = across_tasks(groups)
    rows = [
        {"settings": group.shown, **_figures([group], [group.all_scores], group.bounds)}
        | {"scores": group.scores, "directories": [str(runs[0].run.path) for runs in group.seeds]}
        for group in groups
    ]
    overall = [{"settings": m.settings, **_figures(m.groups, m.scores, (0.0, 1.0))} for m in methods]
    failed = [{"run": str(one.run.path), "error": one.error} for one in results if one.state == "failed"]
    unfinished = [result for result in results if result.state not in ("finished", "failed")]
    left_out = [{"run": str(result.run.path), "state": result.state} for result in unfinished]
    row_of = {id(group): row for group, row in zip(groups, rows, strict=True)}
    notes = [note for task in by_task(groups) for note in _task_notes(task, [row_of[id(g)] for g in task])]
    notes += _closing_notes(groups, overall, incomplete, unfinished)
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


def _figures(groups: Sequence[Group], tasks: Sequence[ArrayLike], bounds: Bounds) -> dict[str, Any]:
    """Return a row's counts, and its statistics unless all of its seeds have failed."""
    steps = [runs[0].run.status().get("steps", 0) for group in groups for runs in group.seeds]
    failed = sum(group.failed for group in groups)
    counts = {"runs": len(steps) + failed, "failed": failed}
    if not steps:
        return counts | dict.fromkeys(("steps", *FIGURES))
    figures = zip(FIGURES, (*estimate_mean(tasks, bounds), *estimate_iqm(tasks, bounds)), strict=True)
    return counts | {"steps": round(statistics.fmean(steps)), **dict(figures)}


def _scores_table(rows: Sequence[Row]) -> list[list[Any]]:
    keys = list(dict.fromkeys(key for row in rows for key in row["settings"]))
    counts = ["runs", "failed", "steps"] if any(row["failed"] for row in rows) else ["runs", "steps"]
    table: list[list[Any]] = [[*keys, *counts, "mean", "95% interval", "IQM", "95% interval"]]
    for row in rows:
        settings = [show(row["settings"].get(key, "-")) for key in keys]
        of_iqm = interval_text({"low": row["iqm_low"], "high": row["iqm_high"]})
        cells = [*(row[name] for name in counts), row["mean"], interval_text(row), row["iqm"], of_iqm]
        table.append([*settings, *("-" if cell is None else cell for cell in cells)])
    return table


def _task_notes(groups: Sequence[Group], rows: Sequence[Row]) -> list[str]:
    first = groups[0]
    where = f" on {first.task_label}" if first.task_label else ""
    notes = [caution(rows, where)]
    if first.is_scaled:
        notes.append(f"Scores{where} are means over the tasks, each from its worst run, 0, to its best, 1.")
    if any(group.failed for group in groups):
        source = "there can be" if first.score_of_failure == first.bounds[0] else "that any run has"
        notes.append(
            f"A failed seed{where} counts as {readable(first.score_of_failure)}, the lowest score {source}. "
            "Groups with a larger share of failures rank lower."
        )
    notes += [
        f"A tuning chose {result.run.path}, so the row of its settings has only the new seeds. The highest "
        "scores of the tuning's other trials are partly luck."
        for group in groups
        for result in group.set_aside[:1]
    ]
    trials = [runs[0].trial for group in groups for runs in group.seeds]
    if sum(trial.is_tuned for trial in trials if trial) > 1 and not any(g.set_aside for g in groups):
        notes.append(f"The best of a tuning's scores{where} is partly luck, and has had no new seeds.")
    return [note for note in notes if note]


def _closing_notes(
    groups: Sequence[Group], overall: Sequence[Row], incomplete: int, unfinished: Sequence[Result]
) -> list[str]:
    notes = [caution(overall, " across tasks")] if overall else []
    if incomplete:
        notes.append(
            f"Not compared across tasks: {incomplete:,} of {incomplete + len(overall):,} choices of "
            "settings, which have not run on every task with one release's defaults."
        )
    if repeats := sum(len(runs) - 1 for group in groups for runs in group.seeds):
        notes.append(
            f"Repeats of another run's settings and seed: {repeats:,}. A seed counts once, by its mean."
        )
    if states := Counter(result.state for result in unfinished):
        notes.append(f"Left out: {', '.join(f'{count:,} {state}' for state, count in states.items())}.")
    if not groups:
        notes.append("No run has finished with a score.")
    return [note for note in notes if note]
