"""Learning curves: a panel for each task and metric, and a colour for each choice of settings."""

import fnmatch
import io
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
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
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.curves import Curve, Curves, band, read_curves
from hpcrl.tools.experiments import Experiment, by_task, choose_what_to_show, comparable, differing
from hpcrl.tools.runs import find_runs
from hpcrl.tools.settings import as_text, stored_settings, what_matters, without_seed
from hpcrl.tools.study.trial import words_of

MAX_PANELS = 64
COLUMNS = {"steps": "steps", "time": "seconds", "cpu-hours": "cpu_seconds"}  # Of metrics.jsonl, by axis.
FEW_POINTS = 30  # These get markers, or a single one would not show.
TITLE_COLUMNS, LABEL_COLUMNS = 45, 75
STYLES: list[tuple[str, Any]] = [
    (f"C{colour}", dash) for dash in ("-", "--", ":", "-.") for colour in range(10)
]


@dataclass
class Plotted(Experiment):
    seeds: list[Curves] = field(default_factory=list)
    label: str = ""  # In the legend. Experiments on different tasks may share one.
    title: str = ""  # Of its task's panels.


def plot(places: Sequence[str], out: str, *, axis: str, patterns: Sequence[str]) -> None:
    path = output_path(out, ".png", ".svg", ".pdf")
    image = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):  # Settings may hold a $.
        draw(places, axis=axis, patterns=patterns).savefig(image, format=path.suffix[1:].lower(), dpi=110)
    write_output(path, image.getvalue())
    say(f"Wrote {path}.")


def draw(places: Sequence[str], *, axis: str, patterns: Sequence[str]) -> Figure:
    groups = _experiments(find_runs(places), COLUMNS[axis])
    seeds = [seed for group in groups for seed in group.seeds]
    tasks = [task for task in by_task(groups) if any(seed.lines for group in task for seed in group.seeds)]
    known = list(dict.fromkeys(name for seed in seeds for name in seed.lines))
    if not known:
        raise UsageError(f"{', '.join(places)} has no metrics yet. Let it train a little longer.")
    main = _main_metrics([group.settings["app"] for group in groups], known)
    metrics = _asked_for(patterns, known) or main[: max(1, MAX_PANELS // len(tasks))]
    panels = list(itertools.product(tasks, metrics))
    if len(panels) > MAX_PANELS:
        raise UsageError(
            f"{len(panels)} panels, one for each task and metric, are too many for one picture. Give fewer "
            "runs, or choose fewer metrics with --metric."
        )
    unit, axis_label = _horizontal(axis, end=max(x[-1] for seed in seeds for x, _ in seed.lines.values()))
    styles = dict(zip(dict.fromkeys(group.label for group in groups), itertools.cycle(STYLES)))

    is_one_task = len(by_task(groups)) == 1
    across = _panels_across(len(tasks), len(metrics))
    down = math.ceil(len(panels) / across)
    size = max(6.4, 4 * across), (2.9 if across > 1 else 4) * down + 0.25 * len(styles)
    figure = Figure(figsize=size, layout="constrained")
    for number, (members, metric) in enumerate(panels, 1):
        if not any(metric in seed.lines for group in members for seed in group.seeds):
            continue
        names = {"title": metric} if is_one_task else {"title": members[0].title, "ylabel": metric}
        axes = figure.add_subplot(down, across, number, xlabel=axis_label, **names)
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _draw_panel(axes, members, metric, unit, styles)
    lines = [Line2D([], [], color=colour, linestyle=dash) for colour, dash in styles.values()]
    title = "Bands reach from the lowest seed to the highest." if len(seeds) > len(groups) else None
    labels = [_with_seeds(label, groups) for label in styles]
    figure.legend(lines, labels, title=title, loc="outside lower center", frameon=False)
    return figure


def _experiments(runs: Sequence[RunDirectory], x: str) -> list[Plotted]:
    """Group the runs that began on as many ranks, and whose settings differ only in the seed.

    Of several runs of one seed, the one with the most metrics is kept.
    """
    groups: dict[str, Plotted] = {}
    runs_of: dict[str, dict[Any, list[RunDirectory]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        first, stored = run.attempts()[0], stored_settings(run)
        own = comparable(run, what_matters(stored)) if stored else {"run.dir": str(run.path)}
        settings = {"app": first["app"], **without_seed(own), "ranks": first["ranks"]}
        group = groups.setdefault(as_text(settings), Plotted(settings, given=set(settings)))
        if (given := run.given_keys()) is not None:
            group.given &= given
        runs_of[as_text(settings)][own.get("run.seed")].append(run)
    for name, group in groups.items():
        group.seeds = [read_curves(max(same, key=_bytes_of_metrics), x) for same in runs_of[name].values()]
    if repeats := len(runs) - sum(len(group.seeds) for group in groups.values()):
        say(f"Left out: {repeats:,} with the settings and the seed of another run.")
    _label(list(groups.values()))
    return list(groups.values())


def _label(groups: Sequence[Plotted]) -> None:
    """Put the settings that differ within any task in the labels, and other differences in the titles."""
    choose_what_to_show(groups)
    labelled = {"app"}.union(*(differing([group.shown for group in task]) for task in by_task(groups)))
    for group in groups:
        in_label = {key: value for key, value in group.shown.items() if key in labelled}
        in_title = {key: value for key, value in group.shown.items() if key not in labelled}
        group.label = words_of(in_label) or group.settings["app"]
        group.title = textwrap.fill(words_of(in_title) or group.settings["app"], TITLE_COLUMNS, max_lines=4)


def _bytes_of_metrics(run: RunDirectory) -> int:
    return run.metrics_file.stat().st_size if run.metrics_file.is_file() else 0


def _with_seeds(label: str, groups: Sequence[Plotted]) -> str:
    counts = [len(group.seeds) for group in groups if group.label == label]
    if max(counts) > 1:
        label += (
            f" ({min(counts)} to {max(counts)} seeds)" if len(set(counts)) > 1 else f" ({counts[0]} seeds)"
        )
    return textwrap.fill(label, LABEL_COLUMNS)


def _panels_across(tasks: int, metrics: int) -> int:
    """Return the panels in a row. Each task has a row, if it has several panels."""
    if tasks > 1 and metrics > 1:
        return metrics
    return math.ceil(math.sqrt(tasks * metrics)) if tasks * metrics > 3 else tasks * metrics


def _draw_panel(
    axes: Axes, groups: Sequence[Plotted], metric: str, unit: float, styles: dict[str, tuple[str, str]]
) -> None:
    for group in groups:
        colour, dash = styles[group.label]
        curves = [seed.lines[metric] for seed in group.seeds if metric in seed.lines]
        _draw_seeds(axes, [points / np.array([[unit], [1]]) for points in curves], colour, dash)
        if len(group.seeds) == 1 and (bars := group.seeds[0].bars.get(metric)) is not None:
            axes.vlines(bars[0] / unit, bars[1], bars[2], color=colour, alpha=0.4, linewidth=1)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=5)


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
    return main or [name for name in known if name not in asdict(Counters())] or ["updates"]
