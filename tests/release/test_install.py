"""The package outside the checkout.

Each install goes into a new environment, which borrows the dependencies of this one. That they are all
declared is checked apart.
"""

import ast
import configparser
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from hpcrl.tools.status import status
from tests import launch

pytestmark = pytest.mark.release
# Root may write anywhere, unless it gives that right up.
OBEYING_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []


def call(*command, cwd, expect=0, **variables):
    env = launch.environment(PYTHONPATH="", **variables)
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, input=""
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result


@pytest.fixture
def source(tmp_path):
    """A repository with the working tree's package, and no leftovers of an earlier build."""
    folder = tmp_path / "source"
    shutil.copytree(launch.ROOT / "hpcrl", folder / "hpcrl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(launch.ROOT / name, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *words, cwd=folder)
    return folder


def install(requirement, place):
    venv.create(place, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": place}))
    pip = sys.executable, "-m", "pip", "--python", place / "bin/python"
    call(*pip, "install", "--no-deps", requirement, cwd=place)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for library in Path(sys.prefix, "lib").glob("*mpi*"):  # Where the mpich extra puts its libraries.
        (place / "lib" / library.name).symlink_to(library)
    found = call(place / "bin/python", "-c", "import hpcrl; print(hpcrl.__file__)", cwd=place).stdout
    assert Path(found.strip()).is_relative_to(packages)
    return place / "bin"


def test_a_wheel_runs_the_main_job_from_a_read_only_place_with_a_read_only_home(source, tmp_path):
    place, work, scratch = tmp_path / "software", tmp_path / "work", tmp_path / "tmp"
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(call("git", "ls-files", "hpcrl", cwd=source).stdout.split())
    programs = install(wheel, place)
    work.mkdir(), scratch.mkdir()
    where = {"HOME": str(place), "TMPDIR": str(scratch), "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}

    def as_user(*command, **options):
        return call(*OBEYING_PERMISSIONS, *command, cwd=work, **where, **options)

    call("chmod", "-R", "a-w", place, cwd=work)
    try:
        as_user("touch", place / "proof", expect=1)
        tiny = launch.ROOT / "tests/gomoku/tiny.yaml"
        as_user(launch.MPIEXEC, "-n", 2, programs / "hpcrl", "gomoku", tiny)
        as_user(programs / "pbrain-hpcrl", "runs/gomoku")
        as_user(programs / "hpcrl", "gomoku", "match", "pretrained", "untrained", "games=2")
    finally:
        call("chmod", "-R", "u+w", place, cwd=work)
    assert status(work / "runs/gomoku")["state"] == "finished"
    assert len(list(scratch.glob("hpcrl-kernels-*"))) == 1 and list(scratch.rglob("*.nbc"))


def test_a_git_url_trains_on_two_ranks_and_finds_a_users_environment(source, tmp_path):
    programs = install(f"git+{source.as_uri()}", tmp_path / "software")
    shutil.rmtree(source)
    shutil.copy(launch.ROOT / "examples/actor_critic/catch.py", tmp_path)
    cache = {"cwd": tmp_path, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    module = programs / "python", "-m", "hpcrl.actor_critic"
    call(launch.MPIEXEC, "-n", 2, *module, "run.steps=100", **cache)
    call(programs / "hpcrl", "ncnes", "env.id=catch:Catch-v0", "run.updates=1", **cache)
    assert call(programs / "hpcrl", "status", "runs", **cache).stdout.count("finished") == 2


def test_every_import_is_a_declared_dependency():
    def normal(name):
        return re.sub("[-_.]", "-", name.lower())

    setup = configparser.ConfigParser()
    setup.read(launch.ROOT / "setup.cfg")
    extras = [lines for name, lines in setup["options.extras_require"].items() if name != "test"]
    needed = re.findall(r"^[\w.-]+", "\n".join([setup["options"]["install_requires"], *extras]), re.MULTILINE)
    declared = {"hpcrl", *map(normal, needed)}
    imported = set()
    for path in launch.ROOT.glob("hpcrl/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                imported |= {name.partition(".")[0] for name in names}
    providers = metadata.packages_distributions()
    for module in imported - sys.stdlib_module_names:
        assert declared & set(map(normal, providers.get(module, [module]))), module
