import shutil

import numpy as np
import pytest

import hpcrl
from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines
from hpcrl.tools.comparison.contents import Contents
from hpcrl.tools.comparison.pictures import learning_curve
from hpcrl.tools.study import scoring
from hpcrl.tools.study.report import make_report, print_report
from tests import format1, launch
from tests.tools.studies import study, written_run


def report_on(*places):
    return make_report(list(map(str, places)))[0]


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize(("gap", "is_too_few"), [(1, True), (50, False)])
def test_groups_differ_in_more_than_the_seed_and_overlaps_are_said(tmp_path, gap, is_too_few):
    for rate, seed in np.ndindex(2, 4):
        written_run(tmp_path / f"{rate}-{seed}", gap * rate + seed**2, seed=seed, rate=rate)
    written_run(tmp_path / "broken", 1000, state="failed")  # Another run has finished this seed.
    written_run(tmp_path / "unfinished", 1000, state="stopped")
    report = report_on(tmp_path)
    assert columns(report["groups"], "settings", "runs", "steps", "mean", "iqm") == [
        ({"learning.rate": 1}, 4, 115, gap + 3.5, gap + 2.5),
        ({"learning.rate": 0}, 4, 115, 3.5, 2.5),
    ]
    assert [run["run"] for run in report["failed"]] == [str(tmp_path / "broken")]
    assert any("too few" in note for note in report["notes"]) == is_too_few
    assert report["notes"][-1] == "Left out: 1 stopped." and not report["across_tasks"]


def test_the_runs_of_one_seed_count_once_by_their_mean(tmp_path):
    for number, score in enumerate([1, 2, 6]):
        written_run(tmp_path / str(number), score)
    assert columns(report_on(tmp_path)["groups"], "runs", "mean", "low", "iqm_low") == [(1, 3, None, None)]


@pytest.mark.parametrize(("bounds", "lowest"), [([None, None], 10), ([0, 100], 0)])
def test_a_failed_seed_counts_as_the_lowest_score_and_gains_no_rank(tmp_path, bounds, lowest):
    for rate, scores in enumerate([[10, 11, 12], [90, None, None], [None] * 3]):
        for seed, score in enumerate(scores):
            values = {"seed": seed, "rate": rate, "state": "finished" if score else "failed"}
            written_run(tmp_path / f"{rate}-{seed}", score or 0, summary={"bounds": bounds}, **values)
    report = report_on(tmp_path)
    assert columns(report["groups"], "runs", "failed", "mean") == [
        (3, 0, 11),
        (3, 2, pytest.approx((90 + 2 * lowest) / 3)),
        (3, 3, None),
    ]
    if bounds[0] is not None:
        assert columns(report["groups"][1:2], "low", "iqm_low", "iqm_high") == [(0, 0, 100)]
    assert Contents([], report, []).tables["Scores on fresh episodes"][3] == ["2", 3, 3, *["-"] * 5]
    for suffix in "html", "csv", "tex", "pdf":
        print_report([str(tmp_path)], str(tmp_path / f"report.{suffix}"), as_json=False)


def test_a_task_on_which_all_runs_failed_is_kept_and_counted(tmp_path):
    for task, rate, seed in np.ndindex(2, 2, 2):
        values = {"task": "AB"[task], "rate": rate, "seed": seed, "state": "failed" if task else "finished"}
        written_run(tmp_path / f"{task}{rate}{seed}", 3 * rate + seed, **values)
    report = report_on(tmp_path)
    assert columns(report["groups"], "failed", "mean") == [(0, 3.5), (0, 0.5), (2, None), (2, None)]
    assert columns(report["across_tasks"], "runs", "failed", "mean") == [(4, 2, 0.875 / 2), (4, 2, 0.125 / 2)]
    assert "Every run on env.id=B has failed." in report["notes"]
    print_report([str(tmp_path)], str(tmp_path / "report.html"), as_json=False)
    assert report_on(tmp_path / "100")["notes"] == ["No run has finished with a score."]


@pytest.mark.parametrize(("others", "is_bound"), [(20, True), (600, False)])
def test_a_bound_that_one_run_has_found_holds_unless_another_has_passed_it(tmp_path, others, is_bound):
    for seed, (score, limit) in enumerate([(500, 500), (470, 500), (others, None)]):
        written_run(tmp_path / str(seed), score, seed=seed, summary={"bounds": [0, limit]})
    assert (report_on(tmp_path)["groups"][0]["high"] == 500) == is_bound


def test_runs_whose_defaults_or_hours_of_work_differ_are_not_pooled(tmp_path):
    written_run(tmp_path / "a/old", 1, defaults={"evolution.samples": 8})
    written_run(tmp_path / "a/new", 2, seed=1, defaults={"evolution.samples": 16})
    for ranks in 1, 2:
        written_run(tmp_path / f"b/{ranks}", ranks, seed=ranks, ranks=ranks, given={"run.minutes": 1})
        written_run(tmp_path / f"c/{ranks}", ranks, seed=ranks, ranks=ranks)
    assert [columns(report_on(tmp_path / name)["groups"], "settings") for name in "abc"] == [
        [({"evolution.samples": 16},), ({"evolution.samples": 8},)],
        [({"ranks": 2},), ({"ranks": 1},)],
        [({},)],
    ]


def test_only_scores_of_one_task_are_ranked_together(tmp_path):
    of_unizero = {"env.id": None, "env.ids": ["A"], "env.options": {"A": {"g": 2}}}
    summary = {"scale": "return", "tasks": {"A": {"mean_return": 2}}}
    written_run(tmp_path / "2", 2, app="unizero", given=of_unizero, summary=summary)
    written_run(tmp_path / "2b", 1, given={"env.options": {"g": 2}})
    written_run(tmp_path / "3", 3)
    written_run(tmp_path / "4", 4, given={"env.max_steps": 5})
    written_run(tmp_path / "5", 5, app="alphazero", given={"game.id": "A"})
    _, groups = make_report([str(tmp_path)])
    tasks = {}
    for group in groups:
        tasks.setdefault(group.task_label, []).extend(group.scores)
    assert tasks == {
        'env.id=A env.options={"g": 2}': [2, 1],
        "env.id=A": [3],
        "env.id=A env.max_steps=5": [4],
        "game.id=A": [5],
    }


def test_an_atari_game_without_its_sticky_actions_is_another_task_and_cartpole_is_not(tmp_path):
    for task, seed in np.ndindex(2, 4):
        name, is_old = ["CartPole-v1", "ALE/Pong-v5"][task], seed > 1
        played = f"{name} with repeat_action_probability=0" if is_old and task else name
        values = {"defaults": {} if is_old else {"env.atari_keywords": True}, "summary": {"env": played}}
        state = "failed" if seed == 3 else "finished"
        written_run(tmp_path / f"{task}{seed}", seed, seed=seed, task=name, state=state, **values)
    report = report_on(tmp_path)
    assert columns(report["groups"], "settings", "runs", "failed") == [
        ({"env.id": "ALE/Pong-v5"}, 2, 0),
        ({"env.id": "ALE/Pong-v5", "task": "ALE/Pong-v5 with repeat_action_probability=0"}, 2, 1),
        ({"env.id": "CartPole-v1"}, 4, 1),
    ]
    assert not any("best group" in note for note in report["notes"])


def test_a_method_is_what_the_user_set_whatever_defaults_its_tasks_have(tmp_path):
    for task, hidden in ("A", [16]), ("B", []):
        written_run(tmp_path / f"{task}1", 2, task=task, defaults={"policy.hidden": hidden})
        written_run(tmp_path / f"{task}2", 1, task=task, given={"policy.hidden": [4]})
        written_run(tmp_path / f"{task}3", 0, task=task, app="robot", defaults={"sac.warm_up": len(hidden)})
    written_run(tmp_path / "A4", 0, app="actor_critic")
    report = report_on(tmp_path)
    assert columns(report["across_tasks"], "settings", "mean") == [
        ({"app": "ncnes", "policy.hidden": "default"}, 1),
        ({"app": "ncnes", "policy.hidden": [4]}, 0.5),
        ({"app": "robot"}, 0),
    ]
    assert any("Not compared across tasks: 1 of 4" in note for note in report["notes"])


@pytest.mark.parametrize(("samples", "methods"), [(16, 1), (8, 0)])
def test_two_releases_are_one_method_only_with_the_same_defaults(tmp_path, samples, methods):
    written_run(tmp_path / "A", 1)
    written_run(tmp_path / "B", 1, task="B", release="2", defaults={"evolution.samples": samples})
    assert len(report_on(tmp_path)["across_tasks"]) == methods


def test_several_tasks_without_baselines_weigh_alike(tmp_path):
    for rate, returns in enumerate([(1000, 0, 0), (900, 1, 1), (0, 0.5, 0.5)]):
        tasks = {name: {"mean_return": value} for name, value in zip("ABC", returns, strict=True)}
        values = {
            "task": None,
            "given": {"env.ids": list(tasks)},
            "summary": {"scale": "return", "tasks": tasks},
        }
        written_run(tmp_path / str(rate), sum(returns) / 3, app="unizero", rate=rate, **values)
    rows = report_on(tmp_path)["groups"]
    assert rows[0]["settings"] == {"learning.rate": 1}
    assert [row["mean"] for row in rows] == pytest.approx([2.9 / 3, 1 / 3, 1 / 3])


def test_a_curve_is_on_the_scale_of_its_score(tmp_path):
    written_run(
        tmp_path, 500, app="unizero", summary={"scale": "return", "tasks": {"A": {"mean_return": 500}}}
    )
    write_json_lines(tmp_path / "metrics.jsonl", [{"steps": 1, "eval/score": 1.0, "eval/return/A": 500}])
    (group,) = make_report([str(tmp_path)])[1]
    assert learning_curve(group.seeds[0][0], "steps").tolist() == [[1], [500]]


def test_a_score_goes_with_the_settings_that_it_was_measured_under(tmp_path):
    study(tmp_path, "run.steps=20", "--vary", "env.options.wage=1,2")
    file = tmp_path / "wage-1/config.yaml"
    file.write_text(file.read_text().replace("wage: 1", "wage: 7"))  # As the start of another run.
    hpcrl.train("ncnes", {"run.dir": tmp_path / "wage-2", "run.steps": 40, "env.options.wage": 3})
    found = {
        row["settings"]["env.options"]["wage"]: round(row["mean"]) for row in report_on(tmp_path)["groups"]
    }
    assert found == {1: 2, 3: 6}


def test_an_ordinary_run_is_scored_as_eval_scores_it_and_again_once_its_model_changes(tmp_path):
    run = RunDirectory(shutil.copytree(format1.RUNS / "ncnes", tmp_path / "run"))
    (group,) = launch.last_json(launch.run("hpcrl", "report", run.path, "--json"))["groups"]
    assert group["mean"] == launch.last_json(launch.call("hpcrl.ncnes", "eval", run.path))["score"]
    assert (group["runs"], group["low"], scoring.kept_score(run)) == (1, None, group["mean"])
    run.best_file.write_text("damaged")
    report, _ = make_report([str(run.path)])
    assert columns(report["groups"], "failed", "mean") == [(1, None)]
    assert "cannot be scored" in report["failed"][0]["error"]
