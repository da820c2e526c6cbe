"""A report as one HTML page that needs no other file. Every text in it is escaped."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from hpcrl.runtime.report.progress import readable
from hpcrl.tools.comparison.contents import METHOD, Contents
from hpcrl.tools.comparison.pictures import pictures

MOST_ROWS_ON_TOP = 40  # Longer tables come after the pictures.
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 1.8em }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em 1.4em .25em 0; text-align: left; border-bottom: 1px solid #ddd }
img { max-width: 100% } .note { background: #fff6dd; padding: .5em .8em } .method { color: #555 }
"""


def render(contents: Contents) -> bytes:
    title, tables = contents.title, contents.tables
    parts = [_element("h1", title), *(_element("p", note, "note") for note in contents.notes)]
    sections = [_table(heading, rows) for heading, rows in tables.items()]
    is_long = sum(map(len, tables.values())) > MOST_ROWS_ON_TOP
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        images = [_image(heading, figure) for heading, figure in pictures(contents.groups)]
    parts += [*images, *sections] if is_long else [*sections, *images]
    head = (
        f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{_element("title", title)}'
    )
    body = "\n".join([*parts, _element("p", METHOD, "method")])
    lines = ["<!DOCTYPE html>", f'<html lang="en"><head>{head}<style>{STYLE}</style></head><body>', body]
    return "\n".join([*lines, "</body></html>", ""]).encode(errors="replace")


def _table(heading: str, rows: Sequence[Sequence[Any]]) -> str:
    lines = [_row("th", rows[0]), *(_row("td", row) for row in rows[1:])]
    return "\n".join([_element("h2", heading), "<div><table>", *lines, "</table></div>"])


def _image(heading: str, figure: Figure) -> str:
    """Return a picture as an image element, in which an SVG can run no script."""
    figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    return f'{_element("h2", heading)}\n<img alt="{html.escape(heading)}" src="{source}">'


def _row(cell: str, values: Sequence[Any]) -> str:
    return f"<tr>{''.join(_element(cell, readable(value)) for value in values)}</tr>"


def _element(name: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"
