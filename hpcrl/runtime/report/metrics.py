"""Numbers on their way from the roles to metrics.jsonl and the dashboards."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from typing import Any, SupportsFloat

from hpcrl.runtime.report.dashboards import TensorBoard, Wandb
from hpcrl.runtime.settings import Config
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines


@dataclass
class Metrics:
    """What has been measured since the last row."""

    latest: dict[str, Any] = field(default_factory=dict)
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)
    row_wanted: bool = False

    def record(self, **values: Any) -> None:
        """Note numbers or short texts, of which a row keeps the latest."""
        self.latest |= {name: getattr(value, "item", lambda v=value: v)() for name, value in values.items()}

    def average(self, **values: SupportsFloat) -> None:
        """Note numbers, of which a row keeps the mean over all calls and ranks."""
        for name, value in values.items():
            self._add(name, float(value), 1)

    def end_row(self) -> None:
        """Ask for a row now, for a result that the next one must not replace."""
        self.row_wanted = True

    def merge(self, other: "Metrics") -> None:
        self.latest |= other.latest
        self.row_wanted |= other.row_wanted
        for name, (total, count) in other.sums.items():
            self._add(name, total, count)

    def take(self) -> "Metrics":
        taken = Metrics(self.latest, self.sums, self.row_wanted)
        self.latest, self.sums, self.row_wanted = {}, {}, False
        return taken

    def values(self) -> dict[str, Any]:
        values = {name: total / count for name, (total, count) in self.sums.items()} | self.latest
        return {name: v for name, v in values.items() if not isinstance(v, float) or math.isfinite(v)}

    def _add(self, name: str, total: float, count: int) -> None:
        old_total, old_count = self.sums.get(name, (0.0, 0))
        self.sums[name] = old_total + total, old_count + count


class MetricsLog:
    """Rows with rising `steps`: a second row at the same step is merged into the first."""

    def __init__(self, directory: RunDirectory, start: Counters, config: Config) -> None:
        rows = [row for row in directory.metrics() if start.steps and row["steps"] <= start.steps]
        write_json_lines(directory.metrics_file, rows)
        self.latest: dict[str, Any] = {name: value for row in rows for name, value in row.items()}
        self._last_row = rows[-1] if rows else {}
        self._file = directory.metrics_file.open("r+b", buffering=0)
        self._file.seek(0, os.SEEK_END)
        self._board, self._wandb = TensorBoard(directory, start.steps), Wandb(directory, config)

    def write(self, counters: Counters, values: dict[str, Any]) -> dict[str, Any]:
        """Add a row, or extend the last if no step has been taken since. Return it as the file has it."""
        row = asdict(counters) | values
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
        self._board.write(counters.steps, numbers)
        self._wandb.write(counters.steps, numbers)
        if self._last_row.get("steps") == counters.steps:
            self._file.seek(-len(_line(self._last_row)), os.SEEK_CUR)
            row = self._last_row | row
        self._file.write(_line(row))
        self._file.truncate()
        self._last_row = row
        self.latest |= row
        return dict(row)

    def close(self, *, failed: bool) -> None:
        self._wandb.close(int(failed))


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"
