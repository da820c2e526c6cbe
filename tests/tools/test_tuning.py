"""Tuning: which values it tries, what it prunes, and how its best trial is scored."""

import json
import statistics

import numpy as np
import pytest

import hpcrl
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.settings import stored_settings
from hpcrl.tools.status import print_status
from hpcrl.tools.study import scoring
from hpcrl.tools.study.report import make_report
from hpcrl.tools.study.request import Range, read_request
from hpcrl.tools.study.trial import RECORD, Trial, trials_in
from hpcrl.tools.study.tuning import Tuning, is_behind, nearest_untried
from tests import launch
from tests.tools.studies import starts, steps, study
from tests.tools.test_sweep import attempts, command

RATE = "--tune", "learning.rate=0.01:1:log"
NO_SEEDS = "--new-seeds", "0"


def test_tuning_resumes_and_writes_settings_that_train(tmp_path):
    study = tmp_path / "study"
    words = "tests/ncnes/tiny.yaml", "--tune", "learning.rate=0.01:1:log", "--tune", "evolution.samples=2:8"
    launch.run(*command("ncnes", study, *words, "--trials", 3), ranks=2)
    first = attempts(study)
    log = launch.run(*command("ncnes", study, *words, "--trials", 5)).stderr
    trials = trials_in(study)
    assert first.items() < attempts(study).items() and len(trials) == 5 and all(t.has_ended for t in trials)
    assert len({trial.values["learning.rate"] for trial in trials}) == 5 and all(t.reports for t in trials)
    best = max((trial for trial in trials if trial.state == "finished"), key=lambda trial: trial.score)
    assert f"The best is {best.path.name}" in log
    run = hpcrl.train("ncnes", files=[study / "best.yaml"])
    assert run == tmp_path / "study-best"
    assert f"rate: {best.values['learning.rate']}" in (run / "config.yaml").read_text()


def test_a_trial_at_the_lowest_score_is_pruned_only_once_the_best_had_left_it():
    def trial(*scores):
        return Trial(None, "", {}, [], reports={str(stage): score for stage, score in enumerate(scores, 1)})

    finished = [trial(0, 0, 5, 9), *[trial(0, 0, 0, 0)] * 3]
    assert [is_behind(trial(0, 0, 0), finished, stage) for stage in (2, 3)] == [False, True]
    assert not is_behind(trial(0, 1, 0), finished, 3) and not is_behind(trial(0, 0, 0), finished[:3], 3)
    late = Trial(None, "", {}, [], reports={"6": 9})  # It went on from half of the budget.
    assert is_behind(trial(0, 0, 0), [late] * 9 + finished, 3)


def tuning(folder, *, prunes=True):
    return Tuning(
        read_request("actor_critic", [f"run.dir={folder}"], [], ["learning.discount=0:1"], 40, prunes)
    )


@pytest.mark.parametrize("prunes", [True, False])
def test_tuning_closes_in_on_a_known_best_and_prunes_the_poor_across_a_resume(tmp_path, prunes):
    tuner = tuning(tmp_path, prunes=prunes)
    while trial := tuner.new_trial():
        score = -abs(trial.values["learning.discount"] - 0.3)
        is_pruned = any(tuner.should_prune(trial, stage, score) for stage in (1, 2, 5))
        trial.state, trial.score = ("pruned", None) if is_pruned else ("finished", score)
        trial.save()
        storage.write(trial.path / "best.h5", "actor_critic", {})
        scoring.keep(RunDirectory(trial.path), {"score": score})
        tuner.note_end(trial)
        if len(tuner.trials) == 20:
            tuner = tuning(tmp_path, prunes=prunes)
    gaps = np.array([abs(trial.values["learning.discount"] - 0.3) for trial in tuner.trials])
    pruned = np.array([trial.state == "pruned" for trial in tuner.trials])
    assert len(gaps) == 40 and np.median(gaps[20:]) < 0.12  # Random draws would give 0.25.
    assert (pruned[20:].any() and gaps[pruned].mean() > gaps[~pruned].mean()) if prunes else not pruned.any()


def test_whole_numbers_are_each_tried_once_and_an_option_is_tuned_by_its_ends(tmp_path):
    trials = study(
        tmp_path / "a", "run.steps=20", "--tune", "env.options.wage=1:4", "--trials", "9", *NO_SEEDS
    )
    assert sorted(round(trial.score) for trial in trials.values()) == [2, 4, 6, 8]
    assert "wage: 4\n" in (tmp_path / "a/best.yaml").read_text()
    (trial,) = study(
        tmp_path / "b", "run.steps=20", "--tune", "env.options.wage=1.0:4", "--trials", "1"
    ).values()
    assert trial.values["env.options"]["wage"] % 1


def test_the_nearest_untried_point_is_that_of_brute_force():
    rng, points = np.random.default_rng(0), list(np.ndindex(4, 5))
    for _ in range(50):
        tried = [points[n] for n in rng.permutation(20)[: rng.integers(1, 20)]]
        found = nearest_untried(tried[0], [Range(0, 3, False, True), Range(0, 4, False, True)], tried)
        distances = {point: np.abs(np.subtract(point, tried[0])).sum() for point in set(points) - set(tried)}
        assert distances[found] == min(distances.values())


def test_the_best_trial_is_reported_by_new_seeds_alone(tmp_path, capsys):
    trials = study(tmp_path, "run.steps=20", "run.seed=5", *RATE, "--trials", "3")
    best, again = max(trials.values(), key=lambda trial: trial.score), trials_in(tmp_path / "best")
    settings = [stored_settings(RunDirectory(trial.path)) for trial in (best, *again)]
    assert [one.pop("run.seed") for one in settings] == [5, 6, 7, 8]
    assert all(one | {"run.dir": ""} == settings[0] | {"run.dir": ""} for one in settings)
    mean = statistics.fmean(trial.score for trial in again)
    assert f"on new seeds is {mean:.4g}" in capsys.readouterr().err

    report, _ = make_report([str(tmp_path)])
    first = report["groups"][0]
    assert (len(report["groups"]), first["runs"], first["mean"]) == (3, 3, pytest.approx(mean))
    assert any(str(best.path) in note for note in report["notes"])
    for place, listed in (tmp_path, trials.values()), (tmp_path / "best", again):
        print_status([str(place)], as_json=True)
        assert [run["run"] for run in json.loads(capsys.readouterr().out)] == [str(t.path) for t in listed]
    study(tmp_path, "run.steps=20", "run.seed=5", *RATE, "--trials", "3")
    assert list(map(starts, trials_in(tmp_path / "best"))) == [1, 1, 1]


def test_a_raised_budget_goes_on_with_the_trials_and_a_lowered_one_does_not(tmp_path):
    def spent(budget):
        trials = study(tmp_path, f"run.steps={budget}", *RATE, "--trials", "2", *NO_SEEDS)
        return [(steps(trial), starts(trial)) for trial in trials.values()]

    assert spent(40) == [(40, 1)] * 2
    assert spent(80) == [(80, 2)] * 2
    assert all(min(map(int, trial.reports)) > 5 for trial in trials_in(tmp_path))
    assert spent(60) == spent(80) == [(80, 2)] * 2 + [(60, 1)] * 2


def test_a_failed_trial_is_tried_again_with_its_own_values(tmp_path):
    down, folder = tmp_path / "down", tmp_path / "study"
    line = f"env.options.broken_while={down}", *RATE, "--trials", "2", *NO_SEEDS
    first = study(folder, "run.steps=20", *line)
    down.touch()
    study(folder, "run.steps=40", *line, expect=1)
    down.unlink()
    (folder / "trial-0001" / RECORD).unlink()

    trials = study(folder, "run.steps=40", *line, expect=1)

    assert [trial.state for trial in trials.values()] == ["failed", "finished"]
    assert trials["trial-0001"].values["learning.rate"] == first["trial-0001"].values["learning.rate"]


def test_the_best_settings_have_what_the_first_model_passed_on(tmp_path):
    study(tmp_path / "first", "run.steps=20", "policy.hidden=[3]", "--vary", "run.seed=0")
    study(tmp_path / "then", "run.steps=20", f"run.init_from={tmp_path}/first/seed-0", *RATE, "--trials", "1")
    run = hpcrl.train("ncnes", files=[tmp_path / "then/best.yaml"])
    assert stored_settings(RunDirectory(run))["policy.hidden"] == [3]
