"""The numbers behind a plot: which runs are seeds of one experiment, and their curves."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML, YAMLError

from hpcrl.runtime.store.rundir import RunDirectory

MAX_POINTS = 400
_RUN_KEYS_THAT_MATTER = ("steps", "updates", "minutes", "init_from")  # Schedules follow the budgets.

Curve = NDArray[np.float64]  # [2, points]: x, rising, and y.
Row = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    label: str
    seeds: list[list[Row]]


def experiments(runs: Sequence[RunDirectory]) -> list[Experiment]:
    """Group the runs that began on as many ranks, and whose settings differ only in the seed."""
    alike: dict[str, list[RunDirectory]] = defaultdict(list)
    for run in runs:
        alike[_identity(run)].append(run)
    names = [str(run.path) for run in runs]
    return [
        Experiment(_label([str(run.path) for run in group], names), [run.metrics() for run in group])
        for group in alike.values()
    ]


def curve(rows: Sequence[Row], x: str, y: str) -> Curve:
    """Return a metric's values. A long run's neighbouring points are averaged."""
    pairs = [(row[x], row[y]) for row in rows if x in row and isinstance(row.get(y), int | float)]
    points = np.array(pairs, np.float64).reshape(-1, 2)
    if len(points) > MAX_POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])
    return points.T


def intervals(rows: Sequence[Row], x: str, y: str) -> NDArray[np.float64]:
    """Return x, low and high [3, points] of the rows that have the metrics Y_low and Y_high."""
    names = x, f"{y}_low", f"{y}_high"
    bars = [[row[name] for name in names] for row in rows if all(name in row for name in names)]
    return np.array(bars[:: 1 + len(bars) // MAX_POINTS], np.float64).reshape(-1, 3).T


def band(curves: Sequence[Curve]) -> NDArray[np.float64]:
    """Return x, and the lowest, mean and highest y [4, points], over the stretch that all curves cover."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x[(start <= x) & (x <= end)] for x, _ in curves]))
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    return np.array([grid, values.min(axis=0), values.mean(axis=0), values.max(axis=0)])


def _identity(run: RunDirectory) -> str:
    first = run.attempts()[0]
    try:
        settings = YAML(typ="safe", pure=True).load(run.config_file)
        settings["run"] = [settings["run"].get(key) for key in _RUN_KEYS_THAT_MATTER]
        return json.dumps([first["app"], first["ranks"], settings], sort_keys=True)
    except (OSError, YAMLError, TypeError, KeyError, AttributeError, ValueError):
        return str(run.path)  # Without its settings, it stands alone.


def _label(group: Sequence[str], everyone: Sequence[str]) -> str:
    if len(group) == 1:
        return group[0]
    prefix = os.path.commonprefix(list(group))  # noqa: RUF071
    if sum(name.startswith(prefix) for name in everyone) == len(group):
        return f"{prefix}* ({len(group)} seeds)"
    return f"{group[0]} and {len(group) - 1} more"
