"""A report as one HTML page that needs no other file. Every text in it is escaped."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from hpcrl.rl.statistics import t_quantile
from hpcrl.runtime import catalogue
from hpcrl.runtime.report.progress import readable
from hpcrl.tools.curves import MAX_POINTS, Curve, curve
from hpcrl.tools.study import comparison
from hpcrl.tools.study.intervals import performance_profile

MOST_CURVES, MOST_TASKS = 10, 60  # More curves would not be told apart.
MOST_ROWS_ON_TOP = 40  # Longer tables come after the pictures.
AXES = ("steps", 1, "steps"), ("cpu_seconds", 3600, "CPU-hours")
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 1.8em }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em 1.4em .25em 0; text-align: left; border-bottom: 1px solid #ddd }
img { max-width: 100% } .note { background: #fff6dd; padding: .5em .8em } .method { color: #555 }
"""
METHOD = (
    "A score is of a run's best model, on episodes that played no part in choosing it. IQM is the mean of "
    "the middle half of the runs. Intervals are by the stratified bootstrap over seeds (Agarwal et al. "
    "2021), widened as Student's t is where seeds are few. Curves show the evaluations made during training, "
    "with Student's 95% interval of the mean over seeds."
)


def page(
    places: Sequence[str],
    tables: Mapping[str, Sequence[Sequence[Any]]],
    notes: Sequence[str],
    groups: Sequence[comparison.Group],
) -> str:
    title = f"Report on {', '.join(places)}"
    parts = [_element("h1", title), *(_element("p", note, "note") for note in notes)]
    sections = [_table(heading, rows) for heading, rows in tables.items()]
    is_long = sum(map(len, tables.values())) > MOST_ROWS_ON_TOP
    parts += [*_pictures(groups), *sections] if is_long else [*sections, *_pictures(groups)]
    head = (
        f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{_element("title", title)}'
    )
    body = "\n".join([*parts, _element("p", METHOD, "method")])
    lines = ["<!DOCTYPE html>", f'<html lang="en"><head>{head}<style>{STYLE}</style></head><body>', body]
    return "\n".join([*lines, "</body></html>", ""])


def confidence_band(curves: Sequence[Curve]) -> Curve:
    """Return x, and the low, mean and high y [4, points], over the stretch that all curves cover."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    points = min(MAX_POINTS, 4 * max(len(x) for x, _ in curves))
    grid = np.linspace(start, end, points) if start < end else np.array([np.mean([x[-1] for x, _ in curves])])
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    runs, middle = len(curves), values.mean(0)
    half = t_quantile(runs - 1) * values.std(0, ddof=1) / np.sqrt(runs) if runs > 1 else 0
    return np.array([grid, middle - half, middle, middle + half])


def _table(heading: str, rows: Sequence[Sequence[Any]]) -> str:
    lines = [_row("th", rows[0]), *(_row("td", row) for row in rows[1:])]
    return "\n".join([_element("h2", heading), "<div><table>", *lines, "</table></div>"])


def _pictures(groups: Sequence[comparison.Group]) -> list[str]:
    """Settings keep their colour from picture to picture, as long as there are enough colours."""
    labels = list(dict.fromkeys(comparison.label(group.method) for group in groups))
    palette = labels if len(labels) <= MOST_CURVES else []
    parts = []
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        if methods := comparison.across_tasks(groups):
            parts += _picture("Performance profile", _profile(methods[:MOST_CURVES], palette), len(methods))
        for task, members in list(comparison.by_task(groups).items())[:MOST_TASKS]:
            heading = f"Learning curves of {task}" if task else "Learning curves"
            parts += _picture(heading, _curves(members[:MOST_CURVES], palette), len(members))
    return parts


def _colour(settings: Mapping[str, Any], palette: Sequence[str], place: int) -> str:
    return f"C{palette.index(comparison.label(settings)) if palette else place}"


def _curves(groups: Sequence[comparison.Group], palette: Sequence[str]) -> Figure:
    figure = Figure(figsize=(10, 3.4 + 0.22 * len(groups)), layout="constrained")
    panels = figure.subplots(1, len(AXES), sharey=True)
    seen: list[float] = []
    for number, group in enumerate(groups):
        app = catalogue.find(group.runs[0].app() or "")
        metric, seeds = app.score if app else "eval/score", [run.metrics() for run in group.runs]
        for axes, (column, unit, name) in zip(panels, AXES, strict=True):
            axes.set(xlabel=name)
            if curves := [points for rows in seeds if (points := curve(rows, column, metric)).size]:
                x, *band = confidence_band(curves)
                colour = _colour(group.method, palette, number)
                _draw(axes, x / unit, band, colour, group.method if axes is panels[0] else None)
                seen += [bound(y) for _, y in curves for bound in (np.min, np.max)]
        panels[0].set(ylabel=metric)
    if seen and (margin := 0.1 * np.ptp(seen)):  # A band of two seeds would flatten the curves.
        panels[0].set_ylim(min(seen) - margin, max(seen) + margin)
    for axes in panels:
        axes.set_xlim(left=0)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[1].locator_params(axis="x", nbins=5)
    return figure


def _profile(methods: Sequence[tuple[dict[str, Any], Any]], palette: Sequence[str]) -> Figure:
    figure = Figure(figsize=(10, 3.4 + 0.22 * len(methods)), layout="constrained")
    axes = figure.add_subplot(xlabel="scaled score", ylabel="share of runs above it")
    thresholds = np.linspace(0, 1, 101)
    for number, (settings, tasks) in enumerate(methods):
        shares, low, high = performance_profile(tasks, thresholds)
        _draw(axes, thresholds, [low, shares, high], _colour(settings, palette, number), settings)
    return figure


def _draw(
    axes: Axes, x: Curve, band: Sequence[Curve], colour: str, settings: Mapping[str, Any] | None
) -> None:
    label = None if settings is None else f" {comparison.label(settings) or 'all runs'}"[:160]
    axes.fill_between(x, band[0], band[2], color=colour, alpha=0.15, linewidth=0)
    axes.plot(x, band[1], color=colour, label=label, marker="o" if len(x) == 1 else "")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _picture(heading: str, figure: Figure, groups: int) -> list[str]:
    """As an image, an SVG can run no script."""
    if figure.axes[0].lines:
        figure.legend(loc="outside lower center", frameon=False)
    figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    heading += f": the best {MOST_CURVES} of {groups:,}" if groups > MOST_CURVES else ""
    return [_element("h2", heading), f'<img alt="{html.escape(heading)}" src="{source}">']


def _row(cell: str, values: Sequence[Any]) -> str:
    return f"<tr>{''.join(_element(cell, readable(value)) for value in values)}</tr>"


def _element(name: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"
