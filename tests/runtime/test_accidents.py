"""Ordinary accidents to a run's files, to its start and to its stop, none of which may lose or hang it."""

import json
import os
import shutil
import signal
import time

import numpy as np
import psutil
import pytest

from hpcrl.runtime.store import storage
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

TOY = "tests.runtime.toy"
ENDLESS = "run.steps=1e9"


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def held_up(run, gate, *settings, trouble="wait", **options):
    """Start a job whose worker waits in its constructor until the file `gate` is removed."""
    words = f"run.dir={run}", f"toy.trouble=start:{trouble}", f"toy.gate={gate}", *settings
    job = launch.Started(TOY, *words, **options)
    job.wait_until(gate.exists)
    return job


def test_a_first_attempt_that_was_killed_and_lost_its_checkpoints_is_not_started_over(tmp_path):
    with launch.Started(TOY, f"run.dir={tmp_path}", ENDLESS, "run.checkpoint_minutes=0.002") as job:
        job.wait_until(lambda: RunDirectory(tmp_path).status().get("checkpoint_steps"))
    shutil.rmtree(tmp_path / "checkpoints")
    before = contents(tmp_path)
    assert "are gone" in launch.call(TOY, f"run.dir={tmp_path}", expect=2).stderr
    assert contents(tmp_path) == before


def test_a_first_attempt_that_was_killed_before_any_checkpoint_starts_over(tmp_path):
    with launch.Started(TOY, f"run.dir={tmp_path}", ENDLESS) as job:
        job.wait_until(lambda: launch.has_trained(tmp_path))
    launch.call(TOY, f"run.dir={tmp_path}", "run.steps=20")
    assert status(tmp_path)["steps"] == 20


@pytest.mark.parametrize(("lost", "learners"), [(0, 1), (1, 1), (2, 1), (0, 2)])
def test_a_lost_chunk_costs_its_own_rows_and_one_warning(tmp_path, lost, learners):
    for steps in (20, 40, 60):
        launch.call(TOY, f"run.dir={tmp_path}", f"run.steps={steps}")
    chunks = sorted(tmp_path.glob("replay/*.h5"))
    chunks.pop(lost).unlink()
    kept = np.concatenate([storage.read(path)["rows"]["rows"] for path in chunks])

    more = "run.steps=70", f"toy.learners={learners}"
    words = TOY, f"run.dir={tmp_path}", *more
    result = launch.call(*words) if learners == 1 else launch.run(*words, ranks=3)

    assert result.stderr.count("lost 1 of its 3 chunks") == 1 and "at 60 steps" in result.stderr
    newest = Checkpoints(tmp_path, "toy").newest_good(warn=pytest.fail)
    rows = np.concatenate(
        [storage.read(tmp_path / "replay" / name)["rows"]["rows"] for name in newest.chunks]
    )
    assert len(rows) == newest.counters.steps - 20 and np.isin(kept, rows).all()


@pytest.mark.parametrize("name", ["config.yaml", "attempts.jsonl"])
def test_the_checkpoint_has_the_settings_when_a_record_is_lost(tmp_path, name):
    launch.call(TOY, f"run.dir={tmp_path}", "run.steps=20", "toy.window=33", "toy.width=5")
    (tmp_path / name).unlink()
    launch.call(TOY, f"run.dir={tmp_path}", "run.steps=40")
    assert RunDirectory(tmp_path).attempts()[-1]["changed"] == {"run.steps": [20, 40]}


def test_a_disk_error_at_the_start_is_a_fault_so_that_the_job_is_requeued(tmp_path):
    """Reading the first bytes of a process's memory gives a real EIO."""
    run = tmp_path / "run"
    assert "Input/output error" in launch.call(TOY, "/proc/self/mem", f"run.dir={run}", expect=1).stderr
    launch.call(TOY, f"run.dir={run}", "run.steps=20")
    for path in launch.checkpoints(run)[-1], run / "attempts.jsonl":
        path.unlink()
        path.symlink_to("/proc/self/mem")
        error = launch.call(TOY, f"run.dir={run}", "run.steps=40", expect=1).stderr
        assert f"cannot read {path}" in error and "Traceback" not in error


def test_a_slow_start_gives_way_to_a_job_that_overtook_it(tmp_path):
    run, gate = tmp_path / "run", tmp_path / "gate"
    with held_up(run, gate) as slow:
        launch.call(TOY, f"run.dir={run}", "run.steps=20")
        before = contents(run)
        gate.unlink()
        assert "another job began" in slow.finish(expect=2).stderr
    assert contents(run) == before


def test_a_resume_has_a_heartbeat_while_it_starts_and_a_signal_ends_it_without_a_trace(tmp_path):
    """The heartbeat is all that another node sees where locks are local. The wait is in C, past handlers."""
    run, directory = tmp_path / "run", RunDirectory(tmp_path / "run")
    launch.call(TOY, f"run.dir={run}", "run.steps=20")
    before = contents(run)
    with held_up(run, tmp_path / "gate", "run.steps=40", trouble="wait_in_c") as job:
        first = directory.status()
        assert (first["state"], first["pid"]) == ("running", job.process.pid)
        job.process.send_signal(signal.SIGTERM)
        job.wait_until(lambda: directory.status()["time"] != first["time"])
        assert "Stopped by SIGTERM during start-up" in job.finish(expect=75, timeout=60).stderr
    assert contents(run) == before


def test_a_signal_ends_the_slow_start_of_several_ranks(tmp_path):
    with held_up(tmp_path / "run", tmp_path / "gate", ranks=3) as job:
        job.process.send_signal(signal.SIGUSR1)
        assert "during start-up" in job.finish(expect=75, timeout=60).stderr
    assert not (tmp_path / "run").exists()


def test_a_job_that_finds_another_holder_writes_no_more(tmp_path):
    with launch.Started(TOY, f"run.dir={tmp_path}", ENDLESS) as job:
        job.wait_until(lambda: launch.has_trained(tmp_path))
        job.process.send_signal(signal.SIGSTOP)
        other = json.dumps({"state": "running", "host": "elsewhere", "pid": 1, "time": time.time()})
        while job.process.poll() is None:  # Again and again, as that holder would.
            (tmp_path / "beat").write_text(other)
            os.replace(tmp_path / "beat", tmp_path / "status.json")
            job.process.send_signal(signal.SIGCONT)
            job.process.send_signal(signal.SIGUSR1)
            time.sleep(0.1)
        assert "(process 1 on elsewhere) has taken over" in job.finish(expect=1).stderr
    assert not launch.checkpoints(tmp_path) and RunDirectory(tmp_path).status()["host"] == "elsewhere"


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_exit_in_a_constructor_is_a_fault(tmp_path, ranks):
    result = launch.run(
        TOY, f"run.dir={tmp_path}", "toy.trouble=start:exit", ranks=ranks, expect=1, timeout=90
    )
    assert f"rank {ranks - 1} (" in result.stderr and "SystemExit: 0" in result.stderr


def test_a_crash_in_c_names_the_rank_and_the_place(tmp_path):
    result = launch.run(TOY, f"run.dir={tmp_path}", ENDLESS, "toy.trouble=worker:crash", ranks=2, expect=None)
    assert result.returncode not in (0, 2, 75)
    assert "in misbehave" in result.stderr and "in rank 1 on " in result.stderr


@pytest.mark.slow
def test_one_process_that_waits_with_the_interpreters_lock_is_ended(tmp_path):
    settings = f"run.dir={tmp_path}", ENDLESS, "toy.trouble=worker:block", "run.hang_minutes=0.015"
    result = launch.run(TOY, *settings, expect=-signal.SIGALRM, timeout=90)
    assert "in misbehave" in result.stderr


@pytest.mark.slow
def test_a_suspension_is_no_hang_and_spends_no_budget(tmp_path):
    with launch.Started(TOY, f"run.dir={tmp_path}", ENDLESS, "run.hang_minutes=0.05", ranks=2) as job:
        job.wait_until(lambda: launch.has_trained(tmp_path))
        began = time.monotonic() - launch.metrics(tmp_path)[-1]["seconds"]
        for process in (processes := job.processes()):
            process.suspend()
        time.sleep(8)  # Past the limit, and past both stages of the backstop.
        for process in processes:
            process.resume()
        seconds = launch.metrics(tmp_path)[-1]["seconds"]
        job.wait_until(lambda: launch.metrics(tmp_path)[-1]["seconds"] > seconds + 3.5)
        job.process.send_signal(signal.SIGUSR1)
        assert "hung" not in job.finish(expect=75).stderr
    assert 60 * status(tmp_path)["minutes"] < time.monotonic() - began - 5


@pytest.mark.slow
def test_a_stop_that_is_cut_off_has_saved_and_the_next_start_completes_it(tmp_path):
    run, gate = tmp_path / "run", tmp_path / "gate"
    with launch.Started(
        TOY, f"run.dir={run}", "run.steps=20", "toy.trouble=stop:wait", f"toy.gate={gate}"
    ) as job:
        job.wait_until(lambda: launch.checkpoints(run))
    assert (status(run)["state"], status(run)["steps"]) == ("failed", 20)
    assert "Finished: 20 steps" in launch.call(TOY, f"run.dir={run}", "toy.trouble=''").stderr
    assert "already spent" in launch.call(TOY, f"run.dir={run}").stderr


def test_the_memory_of_a_nodes_ranks_is_added_up(tmp_path):
    rows = int(0.4 * psutil.virtual_memory().total / 32)  # They stay untouched zeros.
    settings = f"run.dir={tmp_path / 'run'}", f"toy.window={rows}", "toy.learners=3"
    error = launch.run(TOY, *settings, ranks=3, expect=2).stderr
    assert "GiB of memory" in error and "toy.window" in error and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("variables", "expect"),
    [
        ({"PALS_RANKID": "1"}, 2),
        ({"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "4"}, 2),
        ({"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "1"}, 0),
    ],
)
def test_a_launcher_that_gives_a_rank_and_no_size_is_checked_too(tmp_path, variables, expect):
    result = launch.run(TOY, f"run.dir={tmp_path}", "run.steps=5", env=variables, expect=expect)
    assert result.stderr.count("does not match the library") == bool(expect)
