"""`status`, `plot`, TensorBoard and wandb."""

import json
import shutil
import signal
import struct
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines
from hpcrl.tools import curves, plot
from hpcrl.tools.bottleneck import busy_shares, limiting_role
from hpcrl.tools.status import print_status, status
from tests import format1, launch

TOY = "tests.runtime.toy"


def written_run(directory, points, *, seed=0, width=4, ranks=1, task="A"):
    """Write the records of a run whose `score` passes through these (steps, score)."""
    attempt = {"app": "unknown", "ranks": ranks, "roles": {"learner": [0]}, "resumed_from": {"seconds": 0}}
    rows = [
        {"steps": x, "updates": x, "seconds": 6 * x, "cpu_seconds": 36 * x, "score": y} for x, y in points
    ]
    write_json_lines(directory / "attempts.jsonl", [attempt])
    write_json_lines(directory / "metrics.jsonl", rows)
    settings = {"run": {"seed": seed}, "env": {"id": task}, "toy": {"width": width}}
    (directory / "config.yaml").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("trouble", "limit"), [("", "worker"), ("learner:dawdle", "learner")], ids=["worker", "learner"]
)
def test_status_names_the_role_that_is_slow(tmp_path, trouble, limit):
    launch.run(TOY, f"run.dir={tmp_path}", f"toy.trouble='{trouble}'", "run.steps=130", ranks=2)
    report = status(tmp_path)
    assert report["limited_by"] == limit == max(report["roles"], key=lambda r: report["roles"][r]["busy"])


@pytest.mark.parametrize(
    ("busy", "ranks", "limit"),
    [
        ({"learn": 0.98, "play": 0.85, "judge": 1.0}, {"learn": [0], "play": [1, 2], "judge": [3]}, "learn"),
        ({"learn": 0.7, "play": 0.6, "judge": 0.38}, {"learn": [0], "play": [1], "judge": [1]}, "play"),
        ({"learn": 0.3, "play": 0.68}, {"learn": [0], "play": [0]}, "play"),
        ({"learn": 0.6, "play": 0.7}, {"learn": [0], "play": [0, 1]}, "play"),
        ({"learn": 1.0, "play": 0.4}, {"learn": [0], "play": [0, 1, 2, 3]}, "learn"),
        ({"learn": 0.2, "play": 0.3}, {"learn": [0], "play": [1]}, None),
        ({}, {"learn": [0]}, None),
    ],
)
def test_the_limit_allows_for_shared_ranks_and_roles_that_only_judge(busy, ranks, limit):
    assert limiting_role(busy, ranks, aside=["judge"]) == limit


def test_busy_shares_weigh_rows_by_their_time_in_the_last_attempt():
    rows = [{"seconds": 10, "busy/a": 0}, {"seconds": 11, "busy/a": 1}, {"seconds": 12}]
    assert busy_shares([*rows, {"seconds": 14, "busy/a": 0.2}], since=10) == {"a": pytest.approx(0.4)}


def test_status_of_a_folder_has_a_line_for_each_run_whatever_its_state(tmp_path, capsys):
    for name in ("study/seed-10", "study/seed-2", "other"):
        shutil.copytree(format1.RUNS / "ncnes", tmp_path / name)
    launch.checkpoints(tmp_path / "other")[0].write_bytes(b"")
    (tmp_path / "notes.txt").write_text("not a run")

    reports = launch.last_json(launch.run("hpcrl", "status", tmp_path, "--json"))
    print_status([str(tmp_path)], as_json=False)

    expected = [("other", "failed"), ("study/seed-2", "finished"), ("study/seed-10", "finished")]
    assert [(r["run"], r["state"]) for r in reports] == [(str(tmp_path / n), state) for n, state in expected]
    assert capsys.readouterr().out.count("finished") == 2
    print_status([str(tmp_path / "study/seed-2/best.h5")], as_json=True)
    assert json.loads(capsys.readouterr().out) == reports[1]


def test_seeds_share_a_band_and_other_settings_or_ranks_do_not(tmp_path):
    written_run(tmp_path / "a/seed-0", [(0, 0), (10, 10), (40, 40)])
    written_run(tmp_path / "a/seed-1", [(0, 4), (20, 4)], seed=1)
    written_run(tmp_path / "wide", [(5, 1)], width=8)
    written_run(tmp_path / "x2", [(5, 2)], ranks=2)

    figure = plot.draw([str(tmp_path), str(tmp_path / "wide")], axis="steps", patterns=[])

    (axes,) = figure.axes
    labels = [text.get_text() for text in figure.legends[0].texts]
    assert labels == ["toy.width=4 ranks=1 (2 seeds)", "toy.width=8 ranks=1", "toy.width=4 ranks=2"]
    assert axes.lines[2].get_xydata().tolist() == [[0, 2], [10, 7], [20, 12]]
    (band,) = axes.collections
    corners = set(map(tuple, band.get_paths()[0].vertices.tolist()))
    assert corners == {(0, 0), (0, 4), (10, 4), (10, 10), (20, 4), (20, 20)}


def test_each_task_has_axes_of_its_own_and_a_setting_has_one_colour_in_all(tmp_path):
    for name, task, width, score in [
        ("1", "A", 4, 1),
        ("2", "A", 8, 2),
        ("3", "B", 8, 300),
        ("4", "B", 4, 400),
    ]:
        written_run(tmp_path / name, [(1, score)], task=task, width=width)
    written_run(tmp_path / "5", [], task="C")

    figure = plot.draw([str(tmp_path)], axis="steps", patterns=["score"])

    (legend,) = figure.legends
    label_of = {
        line.get_color(): text.get_text() for line, text in zip(legend.get_lines(), legend.texts, strict=True)
    }
    drawn = {
        (axes.get_title(), axes.get_ylabel()): {
            label_of[line.get_color()]: line.get_ydata()[0] for line in axes.lines
        }
        for axes in figure.axes
    }
    assert drawn == {
        ("env.id=A", "score"): {"toy.width=4": 1, "toy.width=8": 2},
        ("env.id=B", "score"): {"toy.width=8": 300, "toy.width=4": 400},
    }
    assert figure.axes[0].get_ylim()[1] < 3 and figure.axes[0].get_gridspec().get_geometry() == (1, 2)


@pytest.mark.parametrize(("axis", "label", "end"), [("time", "minutes", 10), ("cpu-hours", "CPU-hours", 1)])
def test_the_other_axes(tmp_path, axis, label, end):
    written_run(tmp_path, [(50, 0), (100, 1)])
    (axes,) = plot.draw([str(tmp_path)], axis=axis, patterns=["sc*"]).axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata().tolist()) == (label, [end / 2, end])


def test_a_metric_with_an_interval_gets_error_bars(tmp_path):
    written_run(tmp_path, [])
    rows = [{"steps": 1, "elo": 5, "elo_low": 2, "elo_high": 9}, {"steps": 2, "elo": 6, "elo_low": 3}]
    write_json_lines(tmp_path / "metrics.jsonl", [row | {"seconds": 1} for row in rows])
    (axes,) = plot.draw([str(tmp_path)], axis="steps", patterns=["elo"]).axes
    assert [bar.tolist() for bar in axes.collections[0].get_segments()] == [[[1, 2], [1, 9]]]


def test_a_copy_of_a_run_is_no_second_seed(tmp_path):
    written_run(tmp_path / "backup", [(1, 1)])
    written_run(tmp_path / "run", [(1, 1), (2, 5)])
    (axes,) = plot.draw([str(tmp_path)], axis="steps", patterns=[]).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[1, 1], [2, 5]]] and not axes.collections


def test_reading_curves_holds_only_their_numbers(tmp_path):
    written_run(tmp_path, [(n, n / 7) for n in range(5000)])
    tracemalloc.start()
    curves.read_curves(RunDirectory(tmp_path), "steps", ["score"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "metrics.jsonl").stat().st_size


def test_a_long_curve_is_averaged_and_not_sampled(tmp_path):
    written_run(tmp_path, [(n, n % 2) for n in range(2 * curves.MAX_POINTS)])
    x, y = curves.read_curves(RunDirectory(tmp_path), "steps").lines["score"]
    assert len(x) == curves.MAX_POINTS and set(y) == {0.5}


def test_plot_writes_a_picture_whatever_the_settings_hold(tmp_path):
    for seed, name in enumerate([r"_$\frac{$ 1", r"_$\frac{$ 2"]):
        written_run(tmp_path / name, [(seed + 1, 1)], width=name, task=name)
    launch.run("hpcrl", "plot", ".", "--out", "new/curves.png", cwd=tmp_path)
    assert np.asarray(Image.open(tmp_path / "new/curves.png")).std() > 0


@pytest.mark.parametrize(
    ("place", "out", "pattern", "complaint"),
    [
        ("nowhere", "a.png", "score", "does not exist"),
        ("run/config.yaml", "a.png", "score", "not a run directory"),
        ("new", "a.png", "score", "no metrics yet"),
        ("run", "a.png", "scor", "Did you mean score"),
        ("run", "run/config.yaml", "score", r"does not end in \.png"),
        ("run", "run/config.yaml/a.png", "score", "cannot write"),
    ],
)
def test_plot_refuses_bad_input(tmp_path, place, out, pattern, complaint):
    written_run(tmp_path / "run", [(1, 1)])
    written_run(tmp_path / "new", [])
    with pytest.raises(UsageError, match=complaint):
        plot.plot([str(tmp_path / place)], str(tmp_path / out), axis="steps", patterns=[pattern])


def test_tensorboard_shows_each_step_once_after_a_kill(tmp_path):
    launch.call(TOY, f"run.dir={tmp_path}", "run.steps=40")
    with launch.Started(TOY, f"run.dir={tmp_path}", "run.steps=1e9") as job:
        job.wait_until(lambda: launch.metrics(tmp_path)[-1]["steps"] > 100)
    launch.call(TOY, f"run.dir={tmp_path}", "run.steps=80")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors("updates")
    shown = {event.step: event.tensor_proto.float_val[0] for event in events}
    assert shown == {row["steps"]: row["updates"] for row in launch.metrics(tmp_path)}


def wandb_records(path):
    """Read wandb's offline file: a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        position += left if (left := -position % 2**15) < 7 else 0
        if kind in (1, 4):  # A whole record, or its last part.
            yield Record.FromString(pending)
            pending = b""


@pytest.mark.slow
def test_wandb_continues_the_same_run_after_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run, home = tmp_path / "run", {"HOME": str(tmp_path)}
    settings = f"run.dir={run}", "run.wandb_project=study", "run.steps=1e9"
    with launch.Started(TOY, *settings, ranks=2, env=home) as job:
        job.wait_until(lambda: launch.has_trained(run))
        job.process.send_signal(signal.SIGUSR1)
        first = job.finish(expect=75)
    second = launch.run(TOY, f"run.dir={run}", f"run.steps={status(run)['steps'] + 50}", env=home)

    files = sorted(run.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    identities = {(record.run.project, record.run.run_id) for record in records if record.HasField("run")}
    rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in r.history.item} for r in records]
    assert len(files) == 2 and [project for project, _ in identities] == ["study"]
    logged = {row["_step"]: row["updates"] for row in rows if row}
    assert logged == {row["steps"]: row["updates"] for row in launch.metrics(run)}
    assert not first.stdout + second.stdout and "warning" not in first.stderr + second.stderr


@pytest.mark.parametrize(
    ("source", "expect", "said"),
    [("raise ImportError", 2, "[wandb]'"), ("def Settings(**_): ...", 0, "goes on without wandb")],
    ids=["missing", "broken"],
)
def test_a_missing_wandb_is_refused_and_a_broken_one_stops_no_run(tmp_path, source, expect, said):
    (tmp_path / "wandb.py").write_text(source)
    result = launch.run(TOY, "run.wandb_project=study", "run.steps=5", cwd=tmp_path, expect=expect)
    assert result.stderr.count(said) == 1 and (tmp_path / "runs").exists() == (expect == 0)
