"""A report as PDF: its tables, and then a page for each picture, which a paper can include."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from hpcrl.tools.comparison.contents import METHOD, Contents
from hpcrl.tools.comparison.pictures import pictures

LINES_PER_PAGE, PROSE_COLUMNS, MOST_COLUMNS = 70, 110, 240
FONT_POINTS, MARGIN_INCHES = 9, 0.5
CHARACTER_INCHES, LINE_INCHES = 0.602 * FONT_POINTS / 72, 1.4 * FONT_POINTS / 72
# Users' text may hold dollar signs, and many publishers refuse matplotlib's Type 3 fonts.
STYLE: Any = {"text.parse_math": False, "pdf.fonttype": 42}


def render(contents: Contents) -> bytes:
    title, *notes = (textwrap.fill(text, PROSE_COLUMNS) for text in (contents.title, *contents.notes, METHOD))
    text = "\n\n".join([title, *contents.tables_as_text(), *notes]).encode(errors="replace").decode()
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, MOST_COLUMNS) or [""]]
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), PdfPages(file, metadata={"CreationDate": None}) as document:
        for first in range(0, len(lines), LINES_PER_PAGE):
            document.savefig(_page_of(lines[first : first + LINES_PER_PAGE]))
        for heading, figure in pictures(contents.groups):
            figure.suptitle(textwrap.fill(heading, PROSE_COLUMNS))
            document.savefig(figure)
    return file.getvalue()


def _page_of(lines: Sequence[str]) -> Figure:
    """Return a page that is just large enough for some lines of text."""
    width = 2 * MARGIN_INCHES + CHARACTER_INCHES * max(map(len, lines))
    height = 2 * MARGIN_INCHES + LINE_INCHES * len(lines)
    page = Figure(figsize=(width, height))
    for number, line in enumerate(lines, 1):
        place = MARGIN_INCHES / width, 1 - (MARGIN_INCHES + number * LINE_INCHES) / height
        page.text(*place, line, family="monospace", size=FONT_POINTS)
    return page
