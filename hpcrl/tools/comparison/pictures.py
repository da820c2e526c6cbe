"""A report's pictures: the performance profile, and each task's learning curves."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from hpcrl.rl.evaluation.statistics import UNBOUNDED, Bounds, mean_interval
from hpcrl.runtime import catalogue
from hpcrl.tools.comparison.across import Method, across_tasks
from hpcrl.tools.comparison.groups import Group, has_scores
from hpcrl.tools.comparison.intervals import performance_profile
from hpcrl.tools.comparison.results import Result
from hpcrl.tools.curves import Curve, read_curves
from hpcrl.tools.experiments import by_task
from hpcrl.tools.study.trial import words_of

MOST_CURVES, MOST_TASKS = 10, 60  # More curves would not be told apart.
BAND_POINTS = 150
AXES = ("steps", 1, "steps"), ("cpu_seconds", 3600, "CPU-hours")


def pictures(groups: Sequence[Group]) -> Iterator[tuple[str, Figure]]:
    """Yield each picture with its heading. Settings keep their colour while there are enough colours."""
    methods, _ = across_tasks(groups)
    names = {id(group): words_of(group.method) for group in groups}
    names |= {id(group): words_of(method.settings) for method in methods for group in method.groups}
    labels = list(dict.fromkeys(names.values()))
    palette = labels if len(labels) <= MOST_CURVES else []
    if methods:
        yield _with_legend("Performance profile", _profile(methods[:MOST_CURVES], palette), len(methods))
    for members in list(filter(has_scores, by_task(groups)))[:MOST_TASKS]:
        task = members[0].task_label
        heading = f"Learning curves of {task}" if task else "Learning curves"
        yield _with_legend(heading, _curves(members[:MOST_CURVES], names, palette), len(members))


def confidence_band(curves: Sequence[Curve], bounds: Bounds = UNBOUNDED) -> Curve:
    """Return x, and the low, mean and high y [4, points], over the stretch that all curves cover."""
    grid, values = _aligned(curves)
    middle = values.mean(0)
    if len(curves) == 1:
        return np.array([grid, middle, middle, middle])
    if values.min() < bounds[0] or values.max() > bounds[1]:  # Training measures it on another scale.
        bounds = UNBOUNDED
    low, high = np.array([mean_interval(scores.tolist(), bounds) for scores in values.T]).T
    return np.array([grid, low, middle, high])


def _aligned(curves: Sequence[Curve]) -> tuple[Curve, Curve]:
    """Return x [points] over the stretch that all curves cover, and each one's y there [curves, points]."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    points = min(BAND_POINTS, 4 * max(len(x) for x, _ in curves))
    grid = np.linspace(start, end, points) if start < end else np.array([np.mean([x[-1] for x, _ in curves])])
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])


def learning_curve(result: Result, x: str) -> Curve | None:
    """Return a run's score during training, or None if it logged none."""
    app, summary = catalogue.find(result.run.app() or ""), result.summary or {}
    metric = app.score if app else "eval/score"
    # A score that is a mean of tasks' returns is drawn from those, which no baseline has scaled.
    returns = [f"eval/return/{task}" for task in summary.get("tasks", ())]
    lines = read_curves(result.run, x, {metric, *returns}).lines
    if summary.get("scale") == "return" and returns and lines.keys() >= set(returns):
        grid, values = _aligned([lines[name] for name in returns])
        return np.array([grid, values.mean(0)])
    return lines.get(metric)


def _with_legend(heading: str, figure: Figure, groups: int) -> tuple[str, Figure]:
    if figure.axes[0].lines:
        figure.legend(loc="outside lower center", frameon=False)
    if groups > MOST_CURVES:
        heading += f": the best {MOST_CURVES} of {groups:,}"
    return heading, figure


def _colour(name: str, palette: Sequence[str], place: int) -> str:
    return f"C{palette.index(name) if palette else place}"


def _curves(groups: Sequence[Group], names: Mapping[int, str], palette: Sequence[str]) -> Figure:
    figure = Figure(figsize=(10, 3.4 + 0.22 * len(groups)), layout="constrained")
    panels = figure.subplots(1, len(AXES), sharey=True)
    panels[0].set(ylabel="score during training")
    seen: list[float] = []
    for number, group in enumerate(groups):
        label = words_of(group.method) or "all runs"
        if group.failed:
            label += f" (without {group.failed} failed)"
        for axes, (column, unit, name) in zip(panels, AXES, strict=True):
            axes.set(xlabel=name)
            found = (learning_curve(runs[0], column) for runs in group.seeds)
            if curves := [points for points in found if points is not None]:
                x, *band = confidence_band(curves, UNBOUNDED if group.is_scaled else group.bounds)
                colour = _colour(names[id(group)], palette, number)
                _draw(axes, x / unit, band, colour, label if axes is panels[0] else None)
                seen += [bound(y) for _, y in curves for bound in (np.min, np.max)]
    if seen and (margin := 0.1 * np.ptp(seen)):  # A band of two seeds would flatten the curves.
        panels[0].set_ylim(min(seen) - margin, max(seen) + margin)
    for axes in panels:
        axes.set_xlim(left=0)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[1].locator_params(axis="x", nbins=5)
    return figure


def _profile(methods: Sequence[Method], palette: Sequence[str]) -> Figure:
    figure = Figure(figsize=(10, 3.4 + 0.22 * len(methods)), layout="constrained")
    axes = figure.add_subplot(xlabel="scaled score", ylabel="share of runs above it")
    thresholds = np.linspace(0, 1, 101)
    for number, method in enumerate(methods):
        shares, low, high = performance_profile(method.scores, thresholds)
        name = words_of(method.settings)
        _draw(axes, thresholds, [low, shares, high], _colour(name, palette, number), name or "all runs")
    return figure


def _draw(axes: Axes, x: Curve, band: Sequence[Curve], colour: str, label: str | None) -> None:
    axes.fill_between(x, band[0], band[2], color=colour, alpha=0.15, linewidth=0)
    axes.plot(x, band[1], color=colour, label=label and f" {label}"[:160], marker="o" if len(x) == 1 else "")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
