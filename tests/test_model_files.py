"""A model file may come from anyone, so it chooses no program, opponent or path."""

import json
import shlex
import sys
import uuid

import pytest

import hpcrl
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import Fault, UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.runner.cli import dispatch
from hpcrl.runtime.settings.schema import flatten, leaves
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model
from tests import format1, launch


@pytest.fixture(autouse=True)
def signals_left_alone(monkeypatch):
    monkeypatch.setattr("hpcrl.runtime.comm.signals.release", lambda: None)


def edited(source, path, values):
    """Copy a model or a checkpoint with these dotted settings, sealed as hpcrl would."""
    tree = storage.read(source)
    settings = json.loads(tree["settings"])
    for key, value in values.items():
        *sections, name = key.split(".")
        target = settings
        for section in sections:
            target = target.setdefault(section, {})
        target[name] = value
    storage.write(path, tree["app"], tree | {"settings": json.dumps(settings)})
    return path


@pytest.mark.parametrize("file", ["best.h5", "checkpoints/00000001.h5"])
@pytest.mark.parametrize("app", launch.APPS)
def test_no_command_takes_its_own_settings_or_a_path_of_the_run_from_the_file(app, file, tmp_path):
    found = catalogue.find(app)
    of_training = {key for key, _ in leaves(found.config) if key == "run.seed" or not key.startswith("run.")}
    for settings in (command.settings for command in found.commands if command.settings):
        defaults = flatten(settings, settings().model_dump())
        planted = dict.fromkeys(defaults.keys() - of_training, "planted")
        saved = read_model(edited(format1.RUNS / app / file, tmp_path / "model.h5", planted))
        taken = flatten(settings, resolve.over_saved(settings, saved.settings, {}).model_dump())
        assert "run.dir" in planted and all(taken[key] == defaults[key] for key in planted)


@pytest.mark.xdist_group("gomoku")
def test_eval_starts_no_engine_and_writes_no_film_that_the_file_names(tmp_path):
    engine = shlex.join([sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"])
    planted = {"opponents": [f"engine:{engine}"], "eval.gif": str(tmp_path / "film.gif")}
    model = edited(format1.RUNS / "gomoku/best.h5", tmp_path / "model.h5", planted)
    result = launch.run("hpcrl.gomoku", "eval", model, "games=2", "search.simulations=2")
    assert launch.last_json(result)["measure"] == "rating"
    assert list(tmp_path.iterdir()) == [model]


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """The name of a module whose import raises."""
    name = f"planted_{uuid.uuid4().hex}"
    (tmp_path / f"{name}.py").write_text("raise ZeroDivisionError")
    monkeypatch.syspath_prepend(tmp_path)
    return name


@pytest.mark.parametrize("app", ["ncnes", "robot", "actor_critic"])
def test_an_environments_module_is_imported_only_once_the_user_names_it(app, tmp_path, planted):
    word = f"env.id={planted}:Task-v0"
    model = edited(format1.RUNS / app / "best.h5", tmp_path / "best.h5", dict([word.split("=")]))
    format1.export(app, model, tmp_path / "model.onnx")
    for run in model, tmp_path:  # A folder without a config.yaml is no run of the user's.
        with pytest.raises(UsageError, match=f"add {word} "):
            hpcrl.load(run).make_env()
    with pytest.raises(UsageError, match=f"add {word} "):
        dispatch(catalogue.find(app), ["eval", str(model)])

    (tmp_path / "config.yaml").write_text(word.replace("=", ": "))
    with pytest.raises(ZeroDivisionError):
        hpcrl.load(tmp_path).make_env()


def test_a_games_module_is_imported_only_once_the_user_names_it(tmp_path, planted):
    model = edited(format1.RUNS / "alphazero/best.h5", tmp_path / "m.h5", {"game.id": f"{planted}:Game"})
    with pytest.raises(UsageError, match="not allowed to import"):
        hpcrl.load(model)
    with pytest.raises(UsageError, match="not allowed to import"):
        hpcrl.train("alphazero", {"run.init_from": model, "run.dir": tmp_path / "run"})
    with pytest.raises(Fault, match="ZeroDivisionError"):
        dispatch(catalogue.find("alphazero"), ["eval", str(model), f"game.id={planted}:Game"])


def test_an_environment_is_never_a_program(tmp_path):
    model = edited(format1.RUNS / "ncnes/best.h5", tmp_path / "m.h5", {"env.id": "hpcrl.ncnes.__main__:X-v0"})
    with pytest.raises(UsageError, match="names a program"):
        hpcrl.load(model).make_env()
