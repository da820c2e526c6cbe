"""A picture of an analysed game: the board with numbered stones, beside black's win rate."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from hpcrl.gomoku.records.record import Point, Record, name_of

_WOOD, _ALARM = "#e3bd72", "#c62828"


def draw(record: Record, win_rates: Sequence[float], mistakes: Mapping[int, Point], kind: str) -> bytes:
    """`win_rates` has one entry more than there are moves. `mistakes` has better points by move number."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    board, curve = figure.subplots(1, 2, width_ratios=(1, 1.15))
    players = f"{record.black or 'black'} (black) v {record.white or 'white'} (white)"
    figure.suptitle(players[:120], parse_math=False)
    _draw_board(board, record, mistakes)
    percent = [100 * rate for rate in win_rates]
    curve.fill_between(range(len(percent)), percent, 50, color="0.85")
    curve.plot(percent, color="black", marker=".")
    for number, better in mistakes.items():
        curve.plot(number, percent[number], "o", color=_ALARM)
        offset = (0, -13 if number % 2 else 7)
        curve.annotate(
            name_of(better),
            (number, percent[number]),
            offset,
            textcoords="offset points",
            color=_ALARM,
            ha="center",
        )
    curve.set(
        xlabel="after move (red: a mistake, with the better move)",
        ylabel="black's win rate, %",
        ylim=(-7, 107),
    )
    curve.xaxis.get_major_locator().set_params(integer=True)
    curve.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=100)
    return image.getvalue()


def _draw_board(axes: Axes, record: Record, mistakes: Mapping[int, Point]) -> None:
    columns, rows = range(record.width), range(record.height)
    axes.set(
        facecolor=_WOOD, aspect="equal", xlim=(-0.7, record.width - 0.3), ylim=(record.height - 0.3, -0.7)
    )
    axes.set_xticks(columns, [name_of((x, 0))[0] for x in columns])
    axes.set_yticks(rows, [str(y + 1) for y in rows])
    axes.tick_params(length=0)
    axes.hlines(rows, 0, record.width - 1, color="0.3", linewidth=0.6, zorder=1)
    axes.vlines(columns, 0, record.height - 1, color="0.3", linewidth=0.6, zorder=1)
    for number, point in enumerate(record.moves, 1):
        face, ink = ("black", "white") if number % 2 else ("white", "black")
        edge, width = (_ALARM, 2.5) if number in mistakes else ("black", 0.6)
        axes.add_patch(Circle(point, 0.45, facecolor=face, edgecolor=edge, linewidth=width, zorder=2))
        size = min(11, 120 / max(record.width, record.height))
        axes.text(*point, str(number), color=ink, ha="center", va="center_baseline", fontsize=size)
