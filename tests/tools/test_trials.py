"""A trial's directory is one experiment, and no trial is lost."""

import json
import shutil
import signal

import pytest

import hpcrl
from hpcrl.runtime.comm import hardware
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines
from hpcrl.tools.settings import stored_settings
from hpcrl.tools.status import print_status, status
from hpcrl.tools.study.grid import Grid
from hpcrl.tools.study.report import make_report, print_report
from hpcrl.tools.study.request import read_request
from hpcrl.tools.study.scoring import SCORE
from hpcrl.tools.study.trial import RECORD
from tests import launch
from tests.tools.studies import TINY, starts, steps, study

ONE_SEED, TWO_SEEDS = ("--vary", "run.seed=0"), ("--vary", "run.seed=0,1")


def groups(folder):
    return make_report([str(folder)])[0]["groups"]


@pytest.mark.parametrize("vary", ["env.options.wage=2,5", "env.options={wage: 2},{wage: 5}"])
def test_a_varied_option_joins_the_others(tmp_path, vary):
    trials = study(tmp_path, "run.steps=20", "env.options={shifts: 3, wage: 9}", "--vary", vary)
    assert [round(trial.score) for trial in trials.values()] == [6, 15]


def test_a_varied_budget_replaces_a_files_and_joins_a_typed_one(tmp_path):
    (file := tmp_path / "base.yaml").write_text("run: {updates: 7}")
    words = [str(file), f"run.dir={tmp_path}/study", "run.minutes=2"]
    (trial,) = Grid(read_request("ncnes", words, ["run.steps=5"], [], None, True)).trials
    assert trial.added == {"run.steps": 5, "run.updates": None, "run.minutes": 2}


@pytest.mark.parametrize("loss", [lambda file: file.unlink(), lambda file: file.write_text('{"app": "nc')])
def test_a_run_without_its_record_goes_only_to_its_own_settings(tmp_path, loss):
    first = "run.steps=20", "env.options.wage=50", *ONE_SEED
    study(tmp_path, *first)
    loss(tmp_path / "seed-0" / RECORD)
    assert status(tmp_path / "seed-0")["state"] == "finished" and len(groups(tmp_path)) == 1

    assert round(study(tmp_path, "run.steps=20", *ONE_SEED)["seed-0_2"].score) == 2
    trials = study(tmp_path, *first)
    assert (len(trials), round(trials["seed-0"].score), starts(trials["seed-0"])) == (2, 100, 1)


def test_a_run_that_was_changed_by_hand_is_no_longer_its_trial(tmp_path):
    study(tmp_path, "run.steps=20", *ONE_SEED)
    hpcrl.train("ncnes", {"run.dir": tmp_path / "seed-0", "run.steps": 40, "env.options.wage": 50})
    assert round(study(tmp_path, "run.steps=40", *ONE_SEED)["seed-0_2"].score) == 2


def test_a_trial_goes_on_to_a_larger_budget_and_never_stands_for_a_smaller_or_a_varied_one(tmp_path):
    def spent(folder, *words):
        return sorted((steps(trial), starts(trial)) for trial in study(tmp_path / folder, *words).values())

    assert spent("a", "run.steps=20", *ONE_SEED) == [(20, 1)]
    assert spent("a", "run.steps=60", *ONE_SEED) == [(60, 2)]
    assert spent("a", "run.steps=40", *ONE_SEED) == [(40, 1), (60, 2)]
    assert spent("a", "run.steps=60", *ONE_SEED) == [(40, 1), (60, 2)]
    assert spent("a", "run.updates=30", *ONE_SEED) == [(40, 1), (120, 3)]
    assert spent("b", "--vary", "run.steps=20,40") == [(20, 1), (40, 1)]
    assert spent("b", "run.steps=20", *ONE_SEED) == [(20, 1), (40, 1)]
    assert spent("b", "run.steps=60", *ONE_SEED) == [(20, 1), (40, 1), (60, 1)]


def test_a_new_seed_has_the_defaults_that_the_others_began_with(tmp_path):
    study(tmp_path, "run.steps=20", *ONE_SEED)
    file = tmp_path / "seed-0/config.yaml"
    file.write_text(file.read_text().replace("diversity: 0.001", "diversity: 0.5"))  # As another release's.

    trials = study(tmp_path, "run.steps=40", *TWO_SEEDS)

    assert stored_settings(RunDirectory(trials["seed-1"].path))["evolution.diversity"] == 0.5
    assert [group["runs"] for group in groups(tmp_path)] == [2]
    # Once it is given, the old value is not taken for today's default.
    assert len(study(tmp_path, "run.steps=40", "evolution.diversity=0.001", *TWO_SEEDS)) == 4


def test_a_failed_seed_stays_in_its_group_when_the_budget_is_raised(tmp_path):
    down = tmp_path / "down"
    line = f"env.options.broken_while={down}", "--vary"
    study(tmp_path / "study", "run.steps=20", *line, "run.seed=0")
    down.touch()
    study(tmp_path / "study", "run.steps=20", *line, "run.seed=0,1", expect=1)
    down.unlink()
    study(tmp_path / "study", "run.steps=40", *line, "run.seed=0,1", expect=1)
    assert [(g["runs"], g["failed"], g["steps"]) for g in groups(tmp_path / "study")] == [(2, 1, 40)]


def test_the_same_line_restores_a_model_and_measures_an_earlier_releases_score_again(tmp_path):
    before = study(tmp_path, "run.steps=20", *TWO_SEEDS)
    (tmp_path / "seed-0/best.h5").write_bytes((tmp_path / "seed-0/best.h5").read_bytes()[:1000])
    shutil.rmtree(tmp_path / "seed-1/checkpoints")
    for name in SCORE, RECORD:
        kept = json.loads((tmp_path / "seed-1" / name).read_text()) | {"score": 0.123}
        write_json_lines(tmp_path / "seed-1" / name, [{k: v for k, v in kept.items() if k != "hpcrl"}])
    assert status(tmp_path / "seed-1")["score"] is None

    after = study(tmp_path, "run.steps=20", *TWO_SEEDS)

    assert [(t.score, starts(t)) for t in after.values()] == [(t.score, 1) for t in before.values()]
    storage.read(tmp_path / "seed-0/best.h5")


@pytest.mark.slow
def test_a_full_disk_stops_the_study_and_fails_no_trial(tmp_path, monkeypatch, capsys):
    def write_to_a_full_disk(path, data):
        if path.parent.name == "checkpoints":
            with open("/dev/full", "wb", buffering=0) as full:
                full.write(data)
        write_atomically(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_atomically", write_to_a_full_disk)
        for _ in range(5):
            trials = study(tmp_path, "run.steps=20", *TWO_SEEDS, expect=1)
    assert [trial.state for trial in trials.values()] == ["stopped"] * 2
    assert "No space left" in capsys.readouterr().err
    assert [trial.state for trial in study(tmp_path, "run.steps=20", *TWO_SEEDS).values()] == ["finished"] * 2


def test_ranks_whose_gpu_is_broken_take_no_more_trials(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "gpu_is_broken", lambda: True)
        assert list(study(tmp_path, "run.steps=20", *TWO_SEEDS, expect=75)) == ["seed-0"]
    assert [trial.state for trial in study(tmp_path, "run.steps=20", *TWO_SEEDS).values()] == ["finished"] * 2


@pytest.mark.slow
def test_a_scoring_that_is_stuck_fails_and_a_long_one_does_not(tmp_path):
    options = f"env.options={{stalls_after: {tmp_path}/seed-0}}", f"env.options.slow_after={tmp_path}/seed-1"
    line = "hpcrl", "sweep", "ncnes", f"run.dir={tmp_path}", *TINY, "run.steps=20", "run.hang_minutes=0.04"
    launch.run(*line, *options, *ONE_SEED, expect=1)
    assert "the scoring of seed-0 is hung" in status(tmp_path / "seed-0")["error"]
    (tmp_path / "seed-0" / RECORD).unlink()
    assert (
        "is hung" in launch.last_json(launch.run("hpcrl", "report", tmp_path, "--json"))["failed"][0]["error"]
    )
    shutil.rmtree(tmp_path / "seed-0")
    launch.run(*line, *options, "--vary", "run.seed=1")  # Its 30 episodes take 3 s together.


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_signal_ends_a_check_that_waits_for_its_environment(tmp_path, ranks):
    words = f"run.dir={tmp_path}/study", *TINY, f"env.options.waits_at={tmp_path}/gate", *ONE_SEED
    with launch.Started("hpcrl", "sweep", "ncnes", *words, ranks=ranks) as job:
        job.wait_until((tmp_path / "gate").exists)
        job.process.send_signal(signal.SIGTERM)
        job.finish(expect=75)
    assert not (tmp_path / "study").exists()


def test_a_credential_is_only_in_each_runs_config_and_may_change(tmp_path, capsys):
    grid, tuning = tmp_path / "grid", tmp_path / "tuning"
    study(grid, "run.steps=20", "--vary", "env.options.api_key=hunter2", "--vary", "env.options.wage=1,2")
    vary = "--vary", "env.options={wage: 1, api_key: hunter3},{wage: 2, api_key: hunter3}"
    assert [starts(trial) for trial in study(grid, "run.steps=40", *vary).values()] == [2, 2]
    words = "env.options.api_key=hunter4", "--tune", "learning.rate=0:1", "--trials", "2", "--new-seeds", "1"
    study(tuning, "run.steps=20", *words)
    with pytest.raises(UsageError, match="api_key=<hidden>"):
        study(grid, "--vary", "env.options.api_key=hunter5", "--vary", "learning.rate=-1")
    for as_json in True, False:
        print_report([str(tmp_path)], str(tmp_path / "page.html"), as_json=as_json)
        print_status([str(tmp_path)], as_json=as_json)

    assert "hunter" not in "".join([*capsys.readouterr(), *map(str, tmp_path.rglob("*"))])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"hunter" in path.read_bytes()] == ["config.yaml"] * 5
