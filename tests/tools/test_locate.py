"""The job scripts' way to a run's directory."""

from pathlib import Path

import pytest

from hpcrl.runtime import catalogue
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.tools.cli import parser
from hpcrl.tools.locate import directory_of
from hpcrl.tools.study.sweep import Study
from tests import launch

TOY = "tests.runtime.toy.app:APP"


@pytest.mark.parametrize("words", [[], ["run.dir=~/a run"], ["FILE"], ["run.dir=typed", "FILE"]])
def test_it_is_the_directory_that_the_line_uses(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("FILE").write_text("run: {dir: from-a-file}")
    name = resolve_config(catalogue.find("gomoku"), words).run.dir
    assert directory_of(["gomoku", *words]).absolute() == Path(name).expanduser().absolute()
    line = ["sweep", TOY, *words, "--vary", "run.seed=0,1"]
    assert directory_of(line) == Study(parser().parse_args(line)).request.folder


@pytest.mark.parametrize("command", [[], ["sweep"]])
def test_it_makes_no_environment(command, tmp_path):
    words = "ncnes", "env.id=tests.unruly:Unruly-v0", *["--vary", "run.seed=0"] * len(command)
    stuck = {"UNRULY": "slow_start"}
    result = launch.run("hpcrl.tools.locate", *command, *words, f"run.dir={tmp_path}", env=stuck, timeout=100)
    assert result.stdout == f"{tmp_path}\n"
