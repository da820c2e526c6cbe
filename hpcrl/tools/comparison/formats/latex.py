"""A report's scores as LaTeX tables for a paper. They need no package, and all text is escaped."""

import re
import unicodedata
from collections.abc import Sequence

from hpcrl.runtime.report.progress import readable
from hpcrl.tools.comparison.contents import ACROSS_TASKS, SCORES, Contents, Table, setting_keys

ESCAPES = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # In braces, these form no ligature, and are no argument of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*-'`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
# LaTeX's command for each combining accent.
ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u030c": "v",
    "\u0327": "c",
}


def render(contents: Contents) -> bytes:
    tables, lines = contents.tables, []
    for title, rows in (SCORES, contents.report["groups"]), (ACROSS_TASKS, contents.report["across_tasks"]):
        if rows:
            notes = contents.notes if title == SCORES else []
            lines += _table(title, tables[title], len(setting_keys(rows)), notes)
    return "\n".join([*(lines or map(escaped, contents.notes)), ""]).encode("ascii")


def escaped(text: str) -> str:
    """Return LaTeX that prints a text. A character that pdflatex may have no glyph for is given by number."""
    return "".join(map(_character, text))


def _character(character: str) -> str:
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in ACCENTS:
        return f"\\{ACCENTS[accent]}{{{letter}}}"
    return escaped(f"<U+{ord(character):04X}>")


def _table(title: str, table: Table, settings: int, notes: Sequence[str]) -> list[str]:
    """Return the lines of a table, whose first columns are `settings` and whose others are numbers."""
    headings, *rows = table
    body = [
        [*map(escaped, row[:settings]), *(_numbers(readable(cell)) for cell in row[settings:])]
        for row in rows
    ]
    return [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escaped(title)}. IQM is the interquartile mean, and intervals are over the seeds.}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{{'l' * settings}{'r' * (len(headings) - settings)}}}",
        r"\hline",
        _row([escaped(heading) for heading in headings]),
        r"\hline",
        *map(_row, body),
        r"\hline",
        r"\end{tabular}",
        *(rf"\par\smallskip {escaped(note)}" for note in notes),
        r"\end{table}",
    ]


def _numbers(text: str) -> str:
    """Return a number or an interval with true minus signs."""
    return re.sub(r"\{-\}(?=\d)", "$-$", escaped(text))


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
