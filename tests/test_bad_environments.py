"""Every application with an environment, against one that misbehaves."""

import pytest

from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch, unruly

SETTINGS = {
    "ncnes": "env.id=tests.unruly:Unruly-v0 run.steps=300 evolution.processes=2 evolution.samples=4",
    "robot": "env.id=tests.unruly:UnrulyBox-v0 run.steps=100 sac.hidden=[8] sac.batch=8 sac.warm_up=50",
    "actor_critic": "env.id=tests.unruly:Unruly-v0 run.steps=200 actor.games=4 eval.every_seconds=1e6",
    "unizero": "env.id=tests.unruly:Unruly-v0 run.steps=60 model.width=8 model.layers=1 search.simulations=2 "
    "collect.games=4 collect.steps=6 learning.batch=2 learning.updates_per_round=1",
}


def command(app):
    return f"hpcrl.{app}", "run.dir=run", *SETTINGS[app].split()


def train(app, folder, faults, expect):
    return launch.run(*command(app), cwd=folder, env={"UNRULY": faults}, expect=expect).stderr


@pytest.mark.parametrize("fault", ["reward", "observation"])
@pytest.mark.parametrize("app", SETTINGS)
def test_a_nan_is_blamed_on_the_environment_and_never_stored(app, tmp_path, fault, monkeypatch):
    monkeypatch.setattr(unruly, "FAULTS", [fault])
    error = launch.call(*command(app), cwd=tmp_path, expect=1).stderr.partition("error:")[2].splitlines()[0]
    assert "-v0 gave " in error and fault in error and "nan" in error
    assert not list(tmp_path.glob("run/replay/*"))


@pytest.mark.parametrize(
    "app", ["actor_critic", *(pytest.param(app, marks=pytest.mark.slow) for app in ("robot", "unizero"))]
)
def test_a_signal_puts_the_last_evaluation_off_whatever_else_the_environment_does(app, tmp_path):
    (tmp_path / "assets").mkdir()
    assert "Stopped by SIGUSR1" in train(app, tmp_path, "signal chdir close handlers", expect=75)
    assert "eval/score" not in status(tmp_path / "run")["metrics"]

    output = train(app, tmp_path, "chdir close", expect=0)

    assert "Resuming" in output and output.count("closing an environment raised OSError") == 1
    report = status(tmp_path / "run")
    assert (report["state"], report["metrics"]["eval/score"]) == ("finished", 10)
    assert not list((tmp_path / "assets").iterdir())


def test_ncnes_and_its_eval_write_where_they_were_started(tmp_path):
    (tmp_path / "assets").mkdir()
    assert "closing an environment" in train("ncnes", tmp_path, "chdir close", expect=0)
    result = launch.run("hpcrl.ncnes", "eval", "run", cwd=tmp_path, env={"UNRULY": "chdir close"})
    assert launch.last_json(result)["score"] == 10 and read_model(tmp_path / "run").app == "ncnes"
    assert not list((tmp_path / "assets").iterdir())
