"""What every application does, through its real command. One joins by adding tests/APP/tiny.yaml.

That file sets a `run.steps` that takes about a second, includes some updates, and leaves `run.dir` alone.
"""

import json
import pkgutil
import shutil
import signal

import h5py
import numpy as np
import pytest
from PIL import Image

import hpcrl
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools import plot
from hpcrl.tools.status import status
from tests import format1, launch

# NCNES starts soonest, since it needs no torch.
ON_MANY_RANKS = [app if app == "ncnes" else pytest.param(app, marks=pytest.mark.slow) for app in launch.APPS]
BAD_SETTINGS = {"run.sed=1": "run.seed", "run.steps=-1": "run.steps", "run.init_from=nowhere": "nowhere"}


def command(app, directory, *settings):
    return f"hpcrl.{app}", f"tests/{app}/tiny.yaml", f"run.dir={directory}", *settings


@pytest.fixture(scope="module", params=launch.APPS)
def app(request):
    return request.param


@pytest.fixture(scope="module")
def trained(app, tmp_path_factory):
    """A run that began in one process, went on on 2 ranks until a signal, and ended in one process."""
    directory = tmp_path_factory.mktemp(app) / "a run"
    launch.call(*command(app, directory))
    first = status(directory)
    with launch.Started(*command(app, directory, "run.steps=1e12", "run.log_seconds=0.1"), ranks=2) as job:
        job.wait_until(lambda: launch.metrics(directory)[-1]["updates"] > first["updates"])
        assert status(directory)["state"] == "running"
        job.process.send_signal(signal.SIGUSR1)
        result = job.finish(expect=75)
    assert not result.stdout and result.stderr.count("Resuming") == result.stderr.count("by SIGUSR1") == 1
    second = status(directory)
    assert second["steps"] == launch.metrics(directory)[-1]["steps"]
    launch.call(*command(app, directory, f"run.steps={second['steps'] + first['steps']}"))
    return directory, [first, second, status(directory)]


def test_a_run_resumes_on_other_numbers_of_ranks_and_after_a_signal(app, trained):
    directory, stages = trained
    attempts = RunDirectory(directory).attempts()
    assert [stage["state"] for stage in stages] == ["finished", "stopped", "finished"]
    assert [(attempt["app"], attempt["ranks"]) for attempt in attempts] == [(app, 1), (app, 2), (app, 1)]
    for before, after, attempt in zip(stages, stages[1:], attempts[1:], strict=False):
        assert attempt["resumed_from"]["steps"] == before["steps"]
        assert attempt["changed"].keys() - {"run.log_seconds"} == {"run.steps"}
        assert after["updates"] > before["updates"] > 0 and after["minutes"] > before["minutes"]
    rows = launch.metrics(directory)
    steps = [row["steps"] for row in rows]
    assert steps == sorted(set(steps))
    assert steps[-1] == stages[-1]["steps"] >= attempts[-1]["changed"]["run.steps"][1]
    assert all({"seconds", "updates"} <= row.keys() for row in rows)


@pytest.mark.parametrize("app", ON_MANY_RANKS)
def test_five_ranks_resume_a_run_and_two_resume_theirs_and_evaluate_it(app, tmp_path):
    launch.call(*command(app, tmp_path))
    first = before = status(tmp_path)
    for ranks in (5, 2):
        budget = before["steps"] + first["steps"]
        result = launch.run(*command(app, tmp_path, f"run.steps={budget}"), ranks=ranks)
        after, attempt = status(tmp_path), RunDirectory(tmp_path).attempts()[-1]
        assert not result.stdout and result.stderr.count("Resuming") == 1
        assert (attempt["ranks"], attempt["resumed_from"]["steps"]) == (ranks, before["steps"])
        assert after["state"] == "finished" and after["steps"] >= budget
        assert after["updates"] > before["updates"]
        before = after
    gif = tmp_path / "episode.gif"
    check_evaluation(launch.run(f"hpcrl.{app}", "eval", tmp_path, f"eval.gif={gif}", ranks=2), gif)


def test_h5py_alone_reads_every_file(app, trained):
    files = list(trained[0].rglob("*.h5"))
    assert trained[0] / "best.h5" in files and len(launch.checkpoints(trained[0])) == 3
    for path in files:
        with h5py.File(path) as file:
            assert (file.attrs["app"], file.attrs["format_version"]) == (app, 2)


def test_a_spent_budget_says_how_to_go_on_and_restores_a_lost_best_model(app, trained):
    best = storage.read(trained[0] / "best.h5")
    (trained[0] / "best.h5").write_bytes(b"")
    result = launch.call(f"hpcrl.{app}", f"run.dir={trained[0]}")
    assert "already spent" in result.stderr and "run.steps" in result.stderr
    np.testing.assert_equal(storage.read(trained[0] / "best.h5"), best)
    assert status(trained[0])["attempts"] == 3


def test_the_saved_settings_are_what_config_prints(app, trained):
    printed = launch.call(f"hpcrl.{app}", "config", trained[0] / "config.yaml").stdout
    assert printed == (trained[0] / "config.yaml").read_text()


def test_the_best_model_plays_an_episode(trained):
    plays_an_episode(trained[0])


def plays_an_episode(run):
    agent = hpcrl.load(run)
    env = agent.make_env()
    observation, _ = env.reset(seed=0)
    agent.reset()
    for _ in range(50):
        action = agent.act(observation)
        assert env.action_space.contains(action)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break


def test_eval_prints_a_table_and_then_json_and_saves_a_video(app, trained, tmp_path):
    gif = tmp_path / "new folder" / "episode.gif"
    check_evaluation(launch.call(f"hpcrl.{app}", "eval", trained[0], f"eval.gif={gif}"), gif)


def check_evaluation(output, gif):
    lines = output.stdout.splitlines()
    result = json.loads(lines[-1])
    assert isinstance(result["score"], float) and isinstance(result["episodes"], int)
    assert result["low"] <= result["score"] <= result["high"]
    assert len(lines) > 1 and sum(line.startswith("{") for line in lines) == 1
    with Image.open(gif) as video:  # Pillow merges frames that are equal, so these differ.
        assert video.format == "GIF" and video.n_frames > 1


def test_eval_takes_several_runs(app, trained, capsys):
    runs = [str(trained[0]), str(launch.checkpoints(trained[0])[0])]
    (evaluate,) = (found.run for found in catalogue.find(app).commands if found.name == "eval")
    few = {"games": 2, "search.simulations": 4} if app in ("gomoku", "alphazero") else {"eval.episodes": 2}
    pkgutil.resolve_name(evaluate)(runs, {"run.threads": 1} | few)
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert [run["run"] for run in result["runs"]] == runs
    assert result["score"] == pytest.approx(np.mean([run["score"] for run in result["runs"]]))
    assert result["episodes"] == sum(run["episodes"] for run in result["runs"])


def test_a_short_run_has_a_curve_by_steps_and_takes_learning_rate(app, trained, tmp_path):
    section = {"gomoku": "monitor", "alphazero": "monitor", "ncnes": "test"}.get(app, "eval")
    steps = 3 * trained[1][0]["steps"]
    settings = {
        "run.dir": tmp_path,
        "run.steps": steps,
        "run.log_seconds": 1000,
        "run.log_steps": steps // 10,
    }
    settings |= {f"{section}.every_steps": steps // 6, "learning.rate": 0}
    hpcrl.train(
        app,
        settings | ({"eval.wait": True} if app == "robot" else {}),
        files=[launch.ROOT / f"tests/{app}/tiny.yaml"],
    )
    rows = launch.metrics(tmp_path)
    assert sum("eval/score" in row or "monitor/score" in row for row in rows) >= 3 and len(rows) >= 5
    # At a rate of 0, a further stretch of training changes no weight.
    hpcrl.train(app, {"run.dir": tmp_path, "run.steps": steps + steps // 3})
    before, after = (read_model(path).model for path in launch.checkpoints(tmp_path)[-2:])
    if app == "ncnes":  # Its model is the mean of whichever process leads.
        before, after = (last_means(path) for path in launch.checkpoints(tmp_path)[-2:])
    np.testing.assert_equal(after["weights"], before["weights"])
    assert status(tmp_path)["updates"] > rows[-1]["updates"]


def last_means(checkpoint):
    return {"weights": storage.read(checkpoint)["roles"]["evaluator"]["0"]["population"]["mean"]}


def test_the_export_takes_any_batch_and_replaces_no_other_kind_of_file(app, trained, tmp_path):
    one, three = (format1.exported_outputs(app, trained[0], tmp_path, batch) for batch in (1, 3))
    for name, values in three.items():
        assert len(values) == 3 and np.isfinite(values).all()
        np.testing.assert_allclose(values[:1], one[name], atol=1e-4, rtol=1e-4)
    with pytest.raises(UsageError, match=r"\.onnx"):
        format1.export(app, trained[0], trained[0] / "best.h5")


def test_status_and_plot_know_the_application(app, trained):
    roles = status(trained[0])["roles"]
    assert roles and roles.keys() <= {kind.name for kind in catalogue.find(app).roles}
    figure = plot.draw([str(trained[0])], axis="cpu-hours", patterns=[])
    assert figure.axes and all(axes.lines for axes in figure.axes)


def test_a_run_in_format_1_keeps_its_model_and_settings_and_resumes(app, tmp_path):
    run = shutil.copytree(format1.RUNS / app, tmp_path / "run")
    before = status(run)
    plays_an_episode(run)
    found = format1.exported_outputs(app, run, tmp_path, format1.BATCH)
    for name, values in json.loads((run / format1.OUTPUTS).read_text()).items():
        np.testing.assert_allclose(found[name], values, atol=1e-4, rtol=1e-4)

    launch.call(f"hpcrl.{app}", f"run.dir={run}", f"run.steps={2 * before['steps']}")

    after, attempt = status(run), RunDirectory(run).attempts()[-1]
    assert attempt["resumed_from"]["steps"] == before["steps"] > 0
    assert attempt["changed"].keys() == {"run.dir", "run.steps"}
    assert after["steps"] >= 2 * before["steps"] and after["updates"] > before["updates"] > 0


@pytest.mark.parametrize(("setting", "named"), BAD_SETTINGS.items())
def test_bad_settings_give_exit_2_one_message_and_no_directory(app, tmp_path, setting, named):
    check_refusal(launch.call(*command(app, tmp_path / "run", setting), expect=2), named, tmp_path / "run")


@pytest.mark.parametrize("app", ON_MANY_RANKS)
def test_several_ranks_give_one_message_too(app, tmp_path):
    for setting in ("run.sed=1", "run.init_from=nowhere"):
        result = launch.run(*command(app, tmp_path / "run", setting), ranks=2, expect=2)
        check_refusal(result, BAD_SETTINGS[setting], tmp_path / "run")


def check_refusal(result, named, directory):
    errors = [line for line in result.stderr.splitlines() if line.startswith("error:")]
    assert len(errors) == 1 and named in errors[0] and "Traceback" not in result.stderr
    assert not directory.exists()


def test_help_lists_the_settings_without_torch_or_mpi(app):
    result = launch.run("hpcrl", app, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"run.dir=runs/{app}" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pydantic" in imported and not imported & {"torch", "mpi4py", "numba"}
