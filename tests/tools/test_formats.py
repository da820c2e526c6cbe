"""The files that `report --out` writes, read back by other programs' parsers."""

import base64
import csv
import html.parser
import json
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pypdf
import pytest

from hpcrl.runtime.errors import UsageError
from hpcrl.tools.study.report import print_report
from tests.tools.studies import HOSTILE, written_run

SPECIAL = r"[x]*\input{y} 5% a_b & $c$ #1 ~^ <|> --é"


def written(folder, suffix, capsys):
    """Return the file of a report, and its JSON."""
    path = folder / f"report{suffix}"
    print_report([str(folder)], str(path), as_json=True)
    return path, json.loads(capsys.readouterr().out)


def write_two_tasks(folder, text):
    for task, rate, seed in np.ndindex(2, 2, 2):
        values = {"seed": seed, "rate": [text, "plain"][rate], "task": [text, "B"][task]}
        written_run(folder / f"{task}{rate}{seed}", 100**task * (3 * rate + seed) - 2, **values)


def text_of(pdf):
    return [page.extract_text() for page in pypdf.PdfReader(pdf).pages]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_compares_across_tasks_and_keeps_text_as_text(tmp_path, capsys):
    for task, rate, seed in np.ndindex(2, 2, 2):
        values = {"seed": seed, "rate": [HOSTILE, "plain"][rate], "task": [HOSTILE, "B"][task]}
        written_run(tmp_path / f"{task}{rate}{seed}", 100**task * (3 * rate + seed), **values)
    written_run(tmp_path / "broken", 0, task="B", rate="plain", state="failed")
    print_report([str(tmp_path)], str(tmp_path / "report.html"), as_json=True)
    overall = json.loads(capsys.readouterr().out)["across_tasks"]
    assert [(row["settings"]["learning.rate"], row["mean"]) for row in overall] == [
        ("plain", 0.875),
        (HOSTILE, 0.125),
    ]
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags and page.text.count(HOSTILE) >= 5 and "Performance profile" in page.text
    assert len(page.sources) == 3
    for source in page.sources:
        picture = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert HOSTILE in "".join(picture.itertext())


def test_the_csv_has_every_digit_and_no_formula(tmp_path, capsys):
    rates = ["=1+1", " +A1", "-A1", "@SUM(A1)", "\t=1", "\uff1d1", 'a,"b"\n=1', -0.5, [1, 2]]
    for number, rate in enumerate(rates):
        for seed in range(1 + number % 2):
            written_run(tmp_path / f"{number}-{seed}", -number - seed / 3, rate=rate, seed=seed)

    path, report = written(tmp_path, ".csv", capsys)

    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    expected = [*(f"'{rate}" for rate in rates[:6]), 'a,"b"\n=1', -0.5, "[1, 2]"]
    assert [row.pop("learning.rate") for row in rows] == expected
    assert rows[1]["mean"] == (-1 + (-1 - 1 / 3)) / 2 and rows[0]["low"] == ""
    for row, group in zip(rows, report["groups"], strict=True):
        assert row == {name: "" if group[name] is None else group[name] for name in row}


def test_the_latex_has_no_command_or_special_character_of_a_users(tmp_path, capsys):
    write_two_tasks(tmp_path, SPECIAL + "\u4e2d")
    text = written(tmp_path, ".tex", capsys)[0].read_text("ascii")
    escaped = (
        r"{[}x{]}{*}\textbackslash{}input\{y\} 5\% a\_b \& \$c\$ \#1 \textasciitilde{}\textasciicircum{} "
        r"\textless{}\textbar{}\textgreater{} {-}{-}\'{e}\textless{}U+4E2D\textgreater{}"
    )
    rows = [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if line.endswith(r" \\")]
    assert [escaped, escaped, "2", "105", "$-$1.5"] in [row[:5] for row in rows]
    assert len(rows) == 5 + 3 and r"\input" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_pdflatex_typesets_the_latex_whatever_the_settings_hold(tmp_path, capsys):
    write_two_tasks(tmp_path, "".join(map(chr, range(1, 400))))
    written(tmp_path, ".tex", capsys)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{report}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    assert "Across tasks" in "".join(text_of(tmp_path / "paper.pdf"))


def test_the_pdf_has_the_tables_and_then_a_page_for_each_picture(tmp_path, capsys):
    write_two_tasks(tmp_path, SPECIAL)
    tables, profile, *curves = text_of(written(tmp_path, ".pdf", capsys)[0])
    assert SPECIAL in tables and "348" in tables and "Across tasks" in tables
    assert "Performance profile" in profile and SPECIAL in profile
    assert len(curves) == 2 and "Learning curves of env.id=B" in "".join(curves)


@pytest.mark.parametrize("suffix", [".html", ".csv", ".tex", ".pdf"])
def test_a_report_without_scores_is_written_too(tmp_path, capsys, suffix):
    written_run(tmp_path / "run", 0, state="stopped")
    assert written(tmp_path, suffix, capsys)[0].stat().st_size


def test_another_suffix_is_refused(tmp_path, capsys):
    with pytest.raises(UsageError, match=r"\.csv or \.tex or \.pdf"):
        written(tmp_path, ".xlsx", capsys)
