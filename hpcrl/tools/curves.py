"""The numbers behind a plot: a run's curves, and bands over several."""

import json
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.runtime.errors import file_error
from hpcrl.runtime.store.rundir import RunDirectory

MAX_POINTS = 400

Curve = NDArray[np.float64]  # [2, points]: x, rising, and y.


@dataclass(frozen=True)
class Curves:
    """One run's metrics against one of its counters. Their size does not grow with the run."""

    lines: dict[str, Curve]
    bars: dict[str, NDArray[np.float64]]  # x, low and high [3, points], for a metric Y with Y_low and Y_high.


def read_curves(run: RunDirectory, x: str, names: Collection[str] | None = None) -> Curves:
    """Return the curves of these metrics, or of all. A long run's neighbouring points are averaged."""
    lines: dict[str, array[float]] = defaultdict(lambda: array("d"))
    bars: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for row in _rows(run):
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
        for name in numbers if x in numbers else ():
            if names is None or name in names:
                lines[name].extend((numbers[x], numbers[name]))
                if f"{name}_low" in numbers and f"{name}_high" in numbers:
                    bars[name].extend((numbers[x], numbers[f"{name}_low"], numbers[f"{name}_high"]))
    return Curves(
        {name: _averaged(np.reshape(points, (-1, 2))).T for name, points in lines.items()},
        {name: _sampled(np.reshape(points, (-1, 3))).T for name, points in bars.items()},
    )


def band(curves: Sequence[Curve]) -> NDArray[np.float64]:
    """Return x, and the lowest, mean and highest y [4, points], over the stretch that all curves cover."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x[(start <= x) & (x <= end)] for x, _ in curves]))
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    return np.array([grid, values.min(axis=0), values.mean(axis=0), values.max(axis=0)])


def _rows(run: RunDirectory) -> Iterator[dict[str, Any]]:
    """Yield the rows of metrics one by one: a week's would take half a GiB together."""
    try:
        with run.metrics_file.open("rb") as lines:
            for line in lines:
                try:
                    row = json.loads(line)
                except ValueError:  # A kill has cut it short.
                    continue
                if isinstance(row, dict):
                    yield row
    except FileNotFoundError:
        return
    except OSError as error:
        raise file_error(f"read {run.metrics_file}", error) from error


def _averaged(points: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(points) <= MAX_POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])


def _sampled(points: NDArray[np.float64]) -> NDArray[np.float64]:
    return points[:: 1 + len(points) // MAX_POINTS].copy()
