"""What a report says, before any format is chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpcrl.rl.evaluation.scores import interval_text
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.tools.comparison.groups import Group

FIGURES = "mean", "low", "high", "iqm", "iqm_low", "iqm_high"
SCORES = "Scores on fresh episodes"
ACROSS_TASKS = "Across tasks, where a task's worst run has 0 and its best has 1"
METHOD = (
    "A score is of a run's best model, on episodes that played no part in choosing it. A mean's interval is "
    "Student's over the seeds, made longer on the side of a long tail, or Wilson's for passes and failures. "
    "IQM is the mean of the middle half of the runs, with an interval by the stratified bootstrap (Agarwal "
    "et al. 2021), widened where seeds are few. Curves show the evaluations made during training, as the "
    "mean of the finished seeds with its 95% interval."
)

Row = Mapping[str, Any]
Table = list[list[Any]]  # Its headings come first.


@dataclass(frozen=True)
class Contents:
    places: Sequence[str]
    report: Mapping[str, Any]  # What --json prints.
    groups: Sequence[Group]

    @property
    def title(self) -> str:
        return f"Report on {', '.join(self.places)}"

    @property
    def notes(self) -> list[str]:
        return self.report["notes"]

    @property
    def tables(self) -> dict[str, Table]:
        """The tables that have rows, by their titles."""
        rows = {SCORES: self.report["groups"], ACROSS_TASKS: self.report["across_tasks"]}
        tables = {title: _scores_table(rows[title]) for title in rows if rows[title]}
        if failed := self.report["failed"]:
            tables["Failed"] = [["run", "why"], *([one["run"], one["error"]] for one in failed)]
        return tables

    def tables_as_text(self) -> list[str]:
        return [f"{title}\n{plain_table(rows)}" for title, rows in self.tables.items()]


def setting_keys(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row["settings"]))


def _scores_table(rows: Sequence[Row]) -> Table:
    keys = setting_keys(rows)
    counts = ["runs", "failed", "steps"] if any(row["failed"] for row in rows) else ["runs", "steps"]
    table: Table = [[*keys, *counts, "mean", "95% interval", "IQM", "95% interval"]]
    for row in rows:
        settings = [show(row["settings"].get(key, "-")) for key in keys]
        of_iqm = interval_text({"low": row["iqm_low"], "high": row["iqm_high"]})
        cells = [*(row[name] for name in counts), row["mean"], interval_text(row), row["iqm"], of_iqm]
        table.append([*settings, *("-" if cell is None else cell for cell in cells)])
    return table
