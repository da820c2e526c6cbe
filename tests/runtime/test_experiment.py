"""A run directory is one experiment, and nothing that the user typed is dropped or outranked."""

import json

import pytest

import hpcrl
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.runtime.settings.reading import read_mapping
from hpcrl.runtime.store.rundir import RunDirectory

FIRST = {"env.id": "Acrobot-v1", "learning.epochs": 1, "actor.games": 2, "eval.episodes": 1}
FIRST |= {"eval.max_steps": 5, "run.steps": 100, "run.threads": 1}
WORDS = [f"{key}={value}" for key, value in FIRST.items()]
NAMED = "run.dir=runs/actor_critic"


def resolved(app, *words):
    return resolve_config(catalogue.find(app), words)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("first"))
        return hpcrl.train("actor_critic", FIRST)


@pytest.fixture
def run(first_run, monkeypatch):
    """A finished run in the default directory."""
    monkeypatch.chdir(first_run.parents[1])
    return first_run


@pytest.mark.parametrize("word", ["run.seed=1", "learning.rate=0.1", "env.options.render_mode=rgb_array"])
def test_another_line_is_refused_in_the_default_directory(run, word):
    key = word.partition("=")[0].removesuffix(".render_mode")
    with pytest.raises(UsageError, match=f"another experiment, with {key}=.* run.dir of its own.* {NAMED}"):
        resolved("actor_critic", *WORDS, word)


def test_a_line_that_leaves_settings_out_is_another_experiment(run):
    with pytest.raises(UsageError, match=r"env.id=Acrobot-v1 and not Strategy-v0.*learning.epochs=1 and not"):
        resolved("actor_critic")


def test_the_same_line_resumes_with_another_budget_and_machine(run):
    config = resolved("actor_critic", *WORDS[:-2], "run.minutes=2", "run.threads=2", "run.seed=0")
    assert (config.env.id, config.run.steps, config.run.minutes) == ("Acrobot-v1", None, 2)


@pytest.mark.parametrize(
    "word", ["run.seed=1", "learning.method=vtrace", "env.id=CartPole-v1", "run.init_from=other"]
)
def test_a_named_directory_refuses_another_seed_method_task_or_first_model(run, word):
    with pytest.raises(UsageError, match=f"{word.partition('=')[0]}=.* cannot change"):
        resolved("actor_critic", NAMED, word)


def test_saved_defaults_do_not_outrank_a_change(run):
    assert resolved("actor_critic", NAMED).learning.normalise_returns
    config = resolved("actor_critic", NAMED, "learning.reward_scale=3", "actor.rollout=8")
    assert (config.learning.reward_scale, config.learning.normalise_returns) == (3, False)
    assert (config.learning.epochs, config.actor.rollout) == (1, 8)


@pytest.mark.parametrize("change", [{"learning.rate": 0.1}, {"run.steps": 50}])
def test_a_finished_run_does_not_answer_a_change_with_its_old_result(run, change):
    before = (run / "config.yaml").read_text(), RunDirectory(run).attempts()
    with pytest.raises(UsageError, match=f"has finished with {next(iter(change))}="):
        hpcrl.train("actor_critic", {"run.dir": run, **change})
    assert ((run / "config.yaml").read_text(), RunDirectory(run).attempts()) == before
    assert hpcrl.train("actor_critic", FIRST | {"run.progress": "off"}) == run


def test_a_run_without_a_record_of_its_line_is_told_by_its_task(run, tmp_path, monkeypatch):
    older = tmp_path / "runs/actor_critic"
    older.mkdir(parents=True)
    (older / "config.yaml").write_text((run / "config.yaml").read_text())
    (older / "attempts.jsonl").write_text(json.dumps({"app": "actor_critic"}))
    monkeypatch.chdir(tmp_path)
    assert resolved("actor_critic", "env.id=Acrobot-v1").learning.epochs == 1
    with pytest.raises(UsageError, match="another experiment"):
        resolved("actor_critic")


@pytest.mark.parametrize("app", catalogue.APPLICATIONS)
def test_a_budget_replaces_those_that_were_not_typed(app, tmp_path):
    def budgets(*words):
        run = resolved(app, *map(str, words), f"run.dir={tmp_path}").run
        return run.steps, run.updates, run.minutes

    (file := tmp_path / "file.yaml").write_text("run: {steps: 300, updates: 20}")
    assert budgets("run.minutes=1440") == (None, None, 1440)
    assert budgets("run.updates=7") == (None, 7, None)
    assert budgets(file, "run.minutes=600") == (None, None, 600)
    assert budgets(file, "run.updates=null") == (300, None, None)
    assert budgets(file, "run.minutes=1", "run.steps=5") == (5, None, 1)


def test_options_merge_and_keep_their_spelling(tmp_path):
    def options(*words):
        words = "env.id=CartPole-v1", f"run.dir={tmp_path}", *map(str, words)
        return resolved("actor_critic", *words).env.options

    (file := tmp_path / "file.yaml").write_text("env.options: {a: 1, deep: {x: 1}}\nenv.options.Re-Tau: 180")
    more = "env.options={b: 2}", "env.options.deep.y=[1, 2]", "env.options.a=case #3: new"
    assert options(file, *more) == {"a": "case #3: new", "b": 2, "deep": {"x": 1, "y": [1, 2]}, "Re-Tau": 180}
    assert options(file, "env.options={}", "env.options.on=true") == {"on": True}


def test_the_later_of_two_names_for_the_rate_wins_within_one_line(tmp_path):
    words = f"run.dir={tmp_path}", "learning.rate=0.1", "evolution.mean_rate=0.3"
    assert resolved("ncnes", *words).evolution.mean_rate == 0.3
    assert resolved("ncnes", *reversed(words)).evolution.mean_rate == 0.1


def test_an_entry_is_never_renamed_from_a_number_to_text():
    with pytest.raises(UsageError, match="entry named 0"):
        resolved("ncnes", "env.options={pay: {0: 1}}")
    with pytest.raises(UsageError, match="entry named 0"):
        read_mapping(catalogue.find("ncnes").config, {"env.options.pay": {0: 1}})
