"""Learning curves, a panel for each metric and a colour for each experiment."""

import fnmatch
import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError, say, suggestion
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.tools.curves import Curve, band, experiments
from hpcrl.tools.runs import find_runs

MAX_PANELS = 36
COLUMNS = {"steps": "steps", "time": "seconds", "cpu-hours": "cpu_seconds"}  # Of metrics.jsonl, by axis.
FEW_POINTS = 30  # These get markers, or a single one would not show.


def plot(places: Sequence[str], out: str, *, axis: str, patterns: Sequence[str]) -> None:
    path = output_path(out, ".png", ".svg", ".pdf")
    image = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False}):  # A run's name may hold dollar signs.
        draw(places, axis=axis, patterns=patterns).savefig(image, format=path.suffix[1:].lower(), dpi=110)
    write_output(path, image.getvalue())
    say(f"Wrote {path}.")


def draw(places: Sequence[str], *, axis: str, patterns: Sequence[str]) -> Figure:
    runs = find_runs(places)
    groups = experiments(runs, COLUMNS[axis])
    seeds = [seed for group in groups for seed in group.seeds]
    known = list(dict.fromkeys(name for seed in seeds for name in seed.lines))
    if not known:
        raise UsageError(f"{', '.join(places)} has no metrics yet. Let it train a little longer.")
    metrics = _asked_for(patterns, known) or _main_metrics([run.app() or "" for run in runs], known)
    if len(metrics) > MAX_PANELS:
        raise UsageError(f"{len(metrics)} metrics are too many for one picture. Choose some with --metric.")
    unit, axis_label = _horizontal(axis, end=max(x[-1] for seed in seeds for x, _ in seed.lines.values()))

    across = 2 if len(metrics) == 4 else min(3, len(metrics))
    down = math.ceil(len(metrics) / across)
    size = max(6.4, 4 * across), (2.9 if across > 1 else 4) * down + 0.25 * len(groups)
    figure = Figure(figsize=size, layout="constrained")
    styles: list[Any] = [(f"C{colour}", dash) for dash in ("-", "--", ":", "-.") for colour in range(10)]
    for number, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(down, across, number, title=metric, xlabel=axis_label)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for group, style in zip(groups, itertools.cycle(styles)):
            curves = [seed.lines[metric] for seed in group.seeds if metric in seed.lines]
            _draw_seeds(axes, [points / np.array([[unit], [1]]) for points in curves], *style)
            if len(group.seeds) == 1 and (bars := group.seeds[0].bars.get(metric)) is not None:
                axes.vlines(bars[0] / unit, bars[1], bars[2], color=style[0], alpha=0.4, linewidth=1)
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=5)
    lines = [Line2D([], [], color=c, linestyle=d) for _, (c, d) in zip(groups, itertools.cycle(styles))]
    title = "Bands reach from the lowest seed to the highest." if len(seeds) > len(groups) else None
    labels = [f" {group.label}" for group in groups]
    figure.legend(lines, labels, title=title, loc="outside lower center", frameon=False)
    return figure


def _draw_seeds(axes: Axes, curves: Sequence[Curve], colour: str, dash: str) -> None:
    several = len(curves) > 1
    for x, y in curves:
        marker, width = "." * (len(x) <= (1 if several else FEW_POINTS)), 0.5 if several else 1.5
        axes.plot(x, y, color=colour, linestyle=dash, marker=marker, linewidth=width, alpha=1 - several / 2)
    if several:
        x, low, mean, high = band(curves)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(x, mean, color=colour, linestyle=dash, linewidth=2)


def _horizontal(axis: str, end: float) -> tuple[float, str]:
    """Return how much of the axis's column is one on the axis, and its label."""
    if axis == "steps":
        return 1, "steps"
    if axis == "cpu-hours":
        return 3600, "CPU-hours"
    return (1, "seconds") if end < 120 else (60, "minutes") if end < 7200 else (3600, "hours")


def _matching(pattern: str, known: Sequence[str]) -> list[str]:
    return [pattern] if pattern in known else fnmatch.filter(known, pattern)


def _asked_for(patterns: Sequence[str], known: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not _matching(pattern, known):
            nearest = suggestion(pattern, known)
            raise UsageError(f"no run has the metric {pattern}. {nearest} `hpcrl status RUN` lists them.")
    return list(dict.fromkeys(name for pattern in patterns for name in _matching(pattern, known)))


def _main_metrics(apps: Sequence[str], known: Sequence[str]) -> list[str]:
    patterns: list[str] = []
    for app in map(catalogue.find, dict.fromkeys(apps)):
        patterns += app.curves or ["eval/score", "episode_return", *app.shown] if app else []
    main = list(dict.fromkeys(name for pattern in patterns for name in _matching(pattern, known)))
    return (main or [name for name in known if name not in asdict(Counters())] or ["updates"])[:MAX_PANELS]
