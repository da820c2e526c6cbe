"""The cache of compiled kernels, in a copy of the runtime with one small kernel beside it."""

import shutil

import pytest

from tests import launch

KERNEL = """
from hpcrl.probe import middle
from hpcrl.runtime.kernels import kernel

@kernel
def scaled(number):
    return middle.FACTOR * number

print(scaled(2), "loaded" if scaled.stats.cache_hits else "compiled")
"""


@pytest.fixture
def call(tmp_path):
    shutil.copytree(launch.ROOT / "hpcrl/runtime", tmp_path / "hpcrl/runtime")
    (tmp_path / "hpcrl/probe/below").mkdir(parents=True)
    sources = {
        "__init__.py": "",
        "probe/main.py": KERNEL,
        "probe/middle.py": "from hpcrl.probe.below.constants import (\n    FACTOR,\n)",
        "probe/below/constants.py": "FACTOR = 3",
    }
    for name, text in sources.items():
        (tmp_path / "hpcrl" / name).write_text(text)

    def call(**variables):
        variables |= {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        return launch.run("hpcrl.probe.main", cwd=tmp_path, env=variables).stdout.strip()

    assert call() == "6 compiled"
    return call


def test_an_edit_two_imports_away_is_compiled_in(call, tmp_path):
    assert call() == "6 loaded"
    (tmp_path / "hpcrl/probe/below/constants.py").write_text("FACTOR = 5")
    assert call() == "10 compiled"


@pytest.mark.slow
def test_damaged_files_are_replaced_and_another_kind_of_cpu_shares_none(call, tmp_path):
    for suffix in ("nbi", "nbc"):
        (path,) = tmp_path.glob(f"cache/**/*.{suffix}")
        path.write_bytes(path.read_bytes()[:100])
        assert call() == "6 compiled"
    assert call() == "6 loaded"

    assert call(NUMBA_CPU_NAME="generic") == "6 compiled"
    assert len({path.parent for path in tmp_path.glob("cache/**/*.nbc")}) == 2
