"""Pictures of a game: the board with numbered stones, beside black's win rate or move by move."""

import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from hpcrl.gomoku.records.record import Point, Record, name_of

_WOOD, _ALARM = "#e3bd72", "#c62828"


def draw(record: Record, win_rates: Sequence[float], mistakes: Mapping[int, Point], kind: str) -> bytes:
    """Draw a game and its `win_rates` [moves + 1]. `mistakes` has better points by move number."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    board, curve = figure.subplots(1, 2, width_ratios=(1, 1.15))
    figure.suptitle(_players(record, 50), parse_math=False)
    _draw_board(board, record)
    for number in range(1, len(record.moves) + 1):
        _draw_stone(board, record, number, alarm=number in mistakes)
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


def positions(record: Record) -> Iterator[NDArray[np.uint8]]:
    """Yield the empty board and the board after each move, as frames [height, width, 3]."""
    canvas = FigureCanvasAgg(Figure(figsize=(4.8, 5), dpi=100, layout="constrained"))
    board = canvas.figure.subplots()
    board.set_title(_players(record, 22), fontsize=9, parse_math=False)
    _draw_board(board, record)
    canvas.draw()
    yield np.array(canvas.buffer_rgba())[..., :3]
    for number in range(1, len(record.moves) + 1):
        for artist in _draw_stone(board, record, number, alarm=False):
            board.draw_artist(artist)  # Far quicker than drawing everything again.
        yield np.array(canvas.buffer_rgba())[..., :3]


def _players(record: Record, longest: int) -> str:
    black, white = (
        n if len(n) <= longest else f"...{n[3 - longest :]}" for n in (record.black, record.white)
    )
    return f"{black or 'black'} (black) v {white or 'white'} (white)"


def _draw_board(axes: Axes, record: Record) -> None:
    columns, rows = range(record.width), range(record.height)
    axes.set(
        facecolor=_WOOD, aspect="equal", xlim=(-0.7, record.width - 0.3), ylim=(record.height - 0.3, -0.7)
    )
    axes.set_xticks(columns, [name_of((x, 0))[0] for x in columns])
    axes.set_yticks(rows, [str(y + 1) for y in rows])
    axes.tick_params(length=0)
    axes.hlines(rows, 0, record.width - 1, color="0.3", linewidth=0.6, zorder=1)
    axes.vlines(columns, 0, record.height - 1, color="0.3", linewidth=0.6, zorder=1)


def _draw_stone(axes: Axes, record: Record, number: int, *, alarm: bool) -> list[Artist]:
    point, size = record.moves[number - 1], min(11, 120 / max(record.width, record.height))
    face, ink = ("black", "white") if number % 2 else ("white", "black")
    edge, width = (_ALARM, 2.5) if alarm else ("black", 0.6)
    return [
        axes.add_patch(Circle(point, 0.45, facecolor=face, edgecolor=edge, linewidth=width, zorder=2)),
        axes.text(*point, str(number), color=ink, ha="center", va="center_baseline", fontsize=size),
    ]
