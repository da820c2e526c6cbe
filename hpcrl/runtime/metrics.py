"""Numbers on their way from the roles to metrics.jsonl and TensorBoard."""

import json
import math
import os
import time
from dataclasses import asdict, dataclass, field
from typing import Any, SupportsFloat

from hpcrl.runtime.budget import Counters
from hpcrl.runtime.rundir import RunDirectory, read_json_lines, write_json_lines


@dataclass
class Readings:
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

    def merge(self, other: "Readings") -> None:
        self.latest |= other.latest
        self.row_wanted |= other.row_wanted
        for name, (total, count) in other.sums.items():
            self._add(name, total, count)

    def take(self) -> "Readings":
        taken = Readings(self.latest, self.sums, self.row_wanted)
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

    def __init__(self, directory: RunDirectory, start: Counters) -> None:
        rows = read_json_lines(directory.metrics_file)
        rows = [row for row in rows if start.steps and row["steps"] <= start.steps]
        write_json_lines(directory.metrics_file, rows)
        self.latest: dict[str, Any] = {name: value for row in rows for name, value in row.items()}
        self._last_row = rows[-1] if rows else {}
        self._file = directory.metrics_file.open("r+b", buffering=0)
        self._file.seek(0, os.SEEK_END)
        self._board = _TensorBoard(directory, start.steps)

    def write(self, counters: Counters, values: dict[str, Any]) -> None:
        row = asdict(counters) | values
        self._board.write(counters.steps, row)
        if self._last_row.get("steps") == counters.steps:
            self._file.seek(-len(_line(self._last_row)), os.SEEK_CUR)
            row = self._last_row | row
        self._file.write(_line(row))
        self._file.truncate()
        self._last_row = row
        self.latest |= row


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


class _TensorBoard:
    """Writes events itself, since TensorBoard's own writer hides a full disk in a thread."""

    def __init__(self, directory: RunDirectory, resumed_steps: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder = directory.path / "tensorboard"
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{len(directory.attempts()):06d}"
        self._event, self._writer = Event, RecordWriter((folder / name).open("wb", buffering=0))
        self._emit(file_version="brain.Event:2")
        # This makes TensorBoard hide what an earlier attempt logged after its last checkpoint.
        self._emit(step=resumed_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, steps: int, row: dict[str, Any]) -> None:
        numbers = [{"tag": tag, "simple_value": v} for tag, v in row.items() if isinstance(v, int | float)]
        self._emit(step=steps, summary={"value": numbers})

    def _emit(self, **fields: Any) -> None:
        self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())
