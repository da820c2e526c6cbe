"""The job templates, submitted to whatever SLURM is on the path: `make test-slurm`.

Jobs run in runs/, which the nodes must share. HPCRL_TEST_GPU_PARTITION names the partition with GPUs.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from hpcrl.runtime.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

pytestmark = pytest.mark.slurm
TINY = "tests/gomoku/tiny.yaml"
GPUS = "--partition=" + os.environ.get("HPCRL_TEST_GPU_PARTITION", "gpu")


def slurm(*command, **variables):
    env = launch.environment(HPCRL_PYTHON=sys.executable, **variables)
    return subprocess.run(
        command, env=env, cwd=launch.ROOT, check=True, capture_output=True, text=True
    ).stdout


class Cluster:
    def __init__(self, directory):
        self.run, self.log, self.job = directory / "a run", directory / "log", None

    def submit(self, options, template, *arguments, **variables):
        command = (
            "sbatch",
            "--parsable",
            f"--output={self.log}",
            *options,
            f"jobs/{template}.slurm",
            *arguments,
        )
        self.job = slurm(*command, f"run.dir={self.run}", **variables).strip().partition(";")[0]

    def wait_until(self, condition, timeout=900):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.5)

    def finish(self):
        """Wait until the job has left the queue, and return its number of restarts and its log."""
        self.wait_until(
            lambda: self.job not in slurm("squeue", "-h", "-o", "%F %i").replace("+", " ").split()
        )
        return int(
            re.search(r"Restarts=(\d+)", slurm("scontrol", "show", "job", self.job))[1]
        ), self.log.read_text()


@pytest.fixture
def cluster():
    (launch.ROOT / "runs").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="test-slurm-", dir=launch.ROOT / "runs"))
    yield (cluster := Cluster(directory))
    if cluster.job:
        slurm("scancel", "--quiet", cluster.job)
    shutil.rmtree(directory, ignore_errors=True)


@pytest.mark.parametrize("app", launch.APPS)
def test_a_plain_job(cluster, app):
    cluster.submit(["--nodes=2", "--ntasks=3"], app, f"tests/{app}/tiny.yaml")
    restarts, log = cluster.finish()
    (attempt,) = RunDirectory(cluster.run).attempts()
    assert (restarts, status(cluster.run)["state"], attempt["ranks"]) == (0, "finished", 3), log
    assert len(set(attempt["hosts"])) == 2 and re.search(r"^role +ranks +host +device", log, re.MULTILINE)


@pytest.mark.parametrize(
    ("template", "options", "ranks"), [("mixed", [":", "--ntasks=2"], 5), ("gpu", ["--ntasks-per-node=2"], 2)]
)
def test_a_job_with_gpus_is_one_communicator(cluster, template, options, ranks):
    cluster.submit([GPUS, *options], template, TINY)
    _, log = cluster.finish()
    (attempt,) = RunDirectory(cluster.run).attempts()
    assert (status(cluster.run)["state"], attempt["ranks"]) == ("finished", ranks), log
    assert (len(set(attempt["hosts"])) > 1) == (template == "mixed")


def test_a_signalled_job_is_requeued_and_finishes_with_one_metrics_file(cluster):
    cluster.submit(["--ntasks=2"], "gomoku", TINY, "run.steps=null", "run.minutes=0.2", "run.log_seconds=0.2")
    cluster.wait_until(lambda: launch.has_trained(cluster.run))
    slurm("scancel", "--batch", "--signal=USR1", cluster.job)
    restarts, log = cluster.finish()
    rows, attempts = launch.metrics(cluster.run), RunDirectory(cluster.run).attempts()
    assert (restarts, len(attempts), status(cluster.run)["state"]) == (1, 2, "finished"), log
    steps = [row["steps"] for row in rows]
    assert steps == sorted(set(steps)) and attempts[1]["resumed_from"]["steps"] in steps[1:-1]


def test_an_array_runs_each_seed_in_its_own_directory(cluster):
    cluster.submit(["--array=4-5", "--ntasks=1"], "seeds", "gomoku", TINY)
    cluster.finish()
    for seed in (4, 5):
        assert status(cluster.run / f"seed-{seed}")["state"] == "finished"
        assert f"seed: {seed}\n" in (cluster.run / f"seed-{seed}/config.yaml").read_text()


def test_a_crashing_job_is_requeued_a_bounded_number_of_times(cluster):
    cluster.submit(["--ntasks=2"], "gomoku", TINY, "trainer.learning_rate=1e30", HPCRL_MAX_CRASHES="1")
    restarts, log = cluster.finish()
    assert (restarts, log.count("non-finite")) == (1, 2) and "giving up after 2" in log, log


def test_bad_settings_are_not_requeued(cluster):
    cluster.submit(["--ntasks=3"], "gomoku", "board.sise=9")
    restarts, log = cluster.finish()
    assert (restarts, log.count("Did you mean board.size?")) == (0, 1) and not cluster.run.exists(), log


def test_a_cancelled_job_saves_and_is_not_requeued(cluster):
    cluster.submit(["--ntasks=2"], "gomoku", TINY, "run.steps=1e9", "run.log_seconds=0.2")
    cluster.wait_until(lambda: launch.has_trained(cluster.run))
    slurm("scancel", cluster.job)
    restarts, log = cluster.finish()
    assert (restarts, status(cluster.run)["state"]) == (0, "stopped") and status(cluster.run)["steps"], log
