"""The README's commands, in an empty directory. Only the training is cut short."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import launch

pytestmark = pytest.mark.release
MINUTES = "0.05"
RUN_ELSEWHERE = ("make test", "sbatch ")  # By CI and `make test-slurm`.


def test_every_command_runs(tmp_path):
    (tmp_path / ".venv").mkdir()
    for name in ("Makefile", "setup.cfg", "configs", "examples"):
        (tmp_path / name).symlink_to(launch.ROOT / name)
    for part in Path(sys.prefix).glob("[!.]*"):
        (tmp_path / ".venv" / part.name).symlink_to(part)
    (tmp_path / ".venv/.installed").touch()
    env = launch.environment(MINUTES=MINUTES, RANKS="2", MAKEFLAGS="")
    readme = (launch.ROOT / "README.md").read_text()
    in_table = re.findall(r"\| \[`(hpcrl .*?)`\]", readme)
    commands = [["bash", "-c", f"{line} run.minutes={MINUTES}"] for line in in_table]
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", readme, re.S):
        lines = [re.sub(r"run\.minutes=\S+", f"run.minutes={MINUTES}", line) for line in block.splitlines()]
        if language == "python":
            commands.append([sys.executable, "-c", block])
        else:
            commands += [["bash", "-c", line] for line in lines if not line.startswith(RUN_ELSEWHERE)]
    for command in commands:
        result = subprocess.run(
            command, cwd=tmp_path, env=env, input="quit\n", capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr}"
    trained = {json.loads(path.read_text())["app"] for path in tmp_path.glob("runs/*/attempts.jsonl")}
    assert trained >= set(launch.APPS)
