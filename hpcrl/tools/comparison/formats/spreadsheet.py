"""A report's groups as CSV, with every digit. No cell is a formula."""

import csv
import io
import unicodedata
from typing import Any

from hpcrl.runtime.settings.yaml_text import show
from hpcrl.tools.comparison.contents import FIGURES, Contents, setting_keys

COLUMNS = "runs", "failed", "steps", *FIGURES
FORMULA_STARTS = "=", "+", "-", "@"


def render(contents: Contents) -> bytes:
    rows = contents.report["groups"]
    keys, text = setting_keys(rows), io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, [*keys, *COLUMNS]))
    for row in rows:
        settings = [_cell(row["settings"][key]) if key in row["settings"] else None for key in keys]
        writer.writerow([*settings, *(row[name] for name in COLUMNS)])
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> str | float:
    """Return a number as it is, and else text. An apostrophe keeps a spreadsheet from evaluating it."""
    if type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else show(value)
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(FORMULA_STARTS)
    return f"'{text}" if is_formula else text
