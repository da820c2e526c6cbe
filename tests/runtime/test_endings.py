"""How a job ends: what its checkpoint waits for, how long it may take, and what is closed."""

import contextlib
import signal

import numpy as np
import pytest

import hpcrl
from hpcrl.runtime.application import RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import place
from hpcrl.runtime.runner import control
from hpcrl.runtime.runner.gathering import Gathering
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.store.budget import Counters
from hpcrl.runtime.store.checkpoints import Checkpoint, Checkpoints
from hpcrl.tools.status import status
from tests import launch
from tests.runtime.test_faults import ENDLESS, TOY, newest, stored_rows
from tests.runtime.toy.app import APP

HASTY = "tests.runtime.toy.hasty"


@pytest.mark.parametrize(
    ("trouble", "ranks", "learners"),
    [
        ("worker:wait", 3, 1),  # On another rank, which answers nothing.
        ("worker:simulate", 1, 1),  # On the leader's.
        ("learner:simulate", 3, 2),  # In a role that the checkpoint needs.
    ],
)
def test_a_stop_saves_while_a_step_is_still_under_way(tmp_path, trouble, ranks, learners):
    run, gate = tmp_path / "run", tmp_path / "gate"
    words = f"run.dir={run}", ENDLESS, f"toy.gate={gate}", f"toy.learners={learners}", "toy.window=9999"
    with launch.Started(HASTY, *words, f"toy.trouble={trouble}", ranks=ranks) as job:
        job.wait_until(gate.exists)
        job.process.send_signal(signal.SIGTERM)
        job.wait_until(lambda: launch.checkpoints(run), timeout=60)
        early, rows = newest(run), stored_rows(run)
        assert len(early.states("learner")) == learners and early.mail is None and not early.finished
        assert len(rows) == early.counters.steps >= 100
        np.testing.assert_allclose(early.states("learner")[0]["total"], rows.sum(0))
        gate.unlink()
        job.finish(expect=75)
    assert newest(run).serial > early.serial


def test_an_inexact_section_keeps_out_every_checkpoint_but_a_slow_stops(tmp_path):
    words = f"run.dir={tmp_path}", ENDLESS, "toy.trouble=learner:idle", "run.checkpoint_minutes=0.001"
    with launch.Started(HASTY, *words) as job:
        job.wait_until(lambda: any(row.get("pauses", 0) > 3 for row in launch.metrics(tmp_path)))
        before = newest(tmp_path)
        job.process.send_signal(signal.SIGTERM)
        job.wait_until(lambda: Checkpoints(tmp_path, "toy").path(before.serial + 1).exists())
    after = newest(tmp_path)
    assert (before.counters.steps < 100, after.counters.steps, after.mail) == (True, 100, None)


def test_a_checkpoint_goes_without_only_the_roles_that_it_can_spare(tmp_path):
    kinds = [
        RoleKind("trainer", ""),
        RoleKind("monitor", "", observer=True),
        RoleKind("worker", "", expendable=True),
    ]
    plan = {"trainer": [0, 1], "monitor": [2], "worker": [3]}
    store = Checkpoints(tmp_path, "toy")
    earlier = {"monitor": {"0": {"rating": 7}}, "worker": {"0": {"episodes": 3}}}
    store.write(Checkpoint(1, Counters(), {}, earlier, None), keep=2)
    gathering = Gathering(kinds, place(kinds, plan, [Hardware("here", 1)] * 4, RunSettings()), store, 1)

    assert gathering.begin() == control.Save(2)
    gathering.patience_ends = 10
    gathering.add(1, control.States(1, {("trainer", 1): {"rows": 1}}))  # For the checkpoint before.
    assert not gathering.is_complete(99)
    gathering.add(1, control.States(2, {("trainer", 1): {"rows": 2}}))
    assert gathering.is_complete(10) and not gathering.is_complete(9)
    assert gathering.end({("trainer", 0): {"rows": 5}}) == {
        "trainer": {"0": {"rows": 5}, "1": {"rows": 2}},
        "monitor": {"0": {"rating": 7}},
    }


@pytest.mark.parametrize(("trouble", "expect"), [("stop:work", 0), ("stop:wait", 1)])
def test_the_end_of_a_budget_may_take_as_long_as_it_makes_progress(tmp_path, trouble, expect):
    run, gate = tmp_path / "run", tmp_path / "gate"
    words = f"run.dir={run}", "run.steps=5", f"toy.trouble={trouble}", f"toy.gate={gate}"
    with launch.Started(HASTY, *words, "run.hang_minutes=0.03") as job:
        if not expect:
            job.wait_until(lambda: any(row["seconds"] > 3 for row in launch.metrics(run)))
            gate.unlink()
        assert ("did not stop in time" in job.finish(expect).stderr) == bool(expect)


def closed(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("trouble", "roles"),
    [
        ("", ["learner0", "worker0"]),
        ("worker:raise", ["learner0", "worker0"]),
        ("learner:raise", ["learner0", "worker0"]),
        ("start:exit", ["learner0"]),  # The worker's constructor fails.
    ],
)
def test_each_role_is_closed_once_however_the_run_ends(tmp_path, trouble, roles):
    (folder := tmp_path / "closed").mkdir()
    settings = {"run.dir": tmp_path / "run", "run.steps": 110 if "raise" in trouble else 5}
    with pytest.raises(RuntimeError) if trouble else contextlib.nullcontext():
        hpcrl.train(APP, settings | {"toy.trouble": trouble, "toy.closed": str(folder)})
    assert closed(folder) == dict.fromkeys(roles, "closed")


def test_every_rank_closes_its_roles_before_a_fault_aborts_the_job(tmp_path):
    (folder := tmp_path / "closed").mkdir()
    words = f"run.dir={tmp_path / 'run'}", ENDLESS, "toy.trouble=learner:raise", f"toy.closed={folder}"
    result = launch.run(TOY, *words, "toy.learners=2", ranks=3, expect=1)
    assert closed(folder) == dict.fromkeys(["learner0", "learner1", "worker0"], "closed")
    assert result.stderr.count("Traceback") == 1 and status(tmp_path / "run")["state"] == "failed"
