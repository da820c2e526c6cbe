import base64
import html.parser
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats

from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines
from hpcrl.tools.study import intervals, scoring
from hpcrl.tools.study.intervals import estimate, interquartile_mean, mean
from hpcrl.tools.study.page import confidence_band
from hpcrl.tools.study.report import make_report, print_report
from tests import format1, launch

HOSTILE = "</td><script>alert('$x$')</script>"


def written_run(directory, score, *, seed=0, rate=1, task="A", state="finished"):
    """Write the records of a run that has been scored."""
    run = RunDirectory(directory)
    run.add_attempt({"app": "ncnes"})
    run.write_status({"state": state, "error": HOSTILE})
    run.best_file.write_text(str(directory))
    settings = {"run": {"seed": seed, "dir": str(directory)}, "env": {"id": task}, "learning": {"rate": rate}}
    run.config_file.write_text(json.dumps(settings))
    write_json_lines(
        run.metrics_file, [{"steps": n, "cpu_seconds": n, "eval/score": n * score} for n in (1, 2)]
    )
    write_json_lines(directory / scoring.SCORE, [{"score": score, "model": scoring._fingerprint(run)}])


@pytest.mark.parametrize("seeds", [5, 10])
def test_an_interval_covers_a_known_mean_where_the_plain_bootstrap_does_not(seeds, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 500)
    samples = np.random.default_rng(seeds).normal(3, 2, (1500, seeds))
    for statistic in (mean, interquartile_mean):
        found = np.array([estimate(statistic, [sample]) for sample in samples])
        assert 0.92 <= np.mean((found[:, 1] < 3) & (found[:, 2] > 3)) <= 0.985
    plain = scipy.stats.bootstrap([samples], np.mean, axis=1, method="percentile", n_resamples=500, rng=0)
    assert np.mean((plain.confidence_interval.low < 3) & (plain.confidence_interval.high > 3)) < 0.92


def test_with_many_seeds_the_intervals_are_scipys():
    rng = np.random.default_rng(0)
    tasks = [rng.exponential(size=200), rng.normal(5, 1, size=300)]
    for ours, theirs in (
        (mean, lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2),
        (
            interquartile_mean,
            lambda a, b, axis: scipy.stats.trim_mean(np.concatenate([a, b], axis), 0.25, axis),
        ),
    ):
        value, *ends = estimate(ours, tasks)
        expected = scipy.stats.bootstrap(tasks, theirs, method="percentile", rng=0).confidence_interval
        assert value == pytest.approx(theirs(*tasks, axis=0))
        assert ends == pytest.approx(expected, abs=0.04 * (expected.high - expected.low))


def test_a_profile_counts_the_runs_above_each_score_with_tasks_alike():
    shares, low, high = intervals.performance_profile(
        [[0, 1], [0.2, 0.4, 0.6, 0.8]], np.array([-1, 0.3, 0.9, 1])
    )
    assert shares.tolist() == [1, 0.625, 0.25, 0] and (low <= shares).all() and (high >= shares).all()
    assert low[1] < high[1]


def test_a_band_is_students_interval_where_all_curves_have_been():
    ends = [1.0, 2.0, 6.0]
    x, low, middle, high = confidence_band([np.array([[n, 10 + n], [0, end]]) for n, end in enumerate(ends)])
    last = [end * (10 - n) / 10 for n, end in enumerate(ends)]
    assert (x[0], x[-1], middle[-1]) == (2, 10, pytest.approx(np.mean(last)))
    assert (low[-1], high[-1]) == pytest.approx(
        scipy.stats.ttest_1samp(last, 0).confidence_interval(), rel=1e-4
    )


@pytest.mark.parametrize(("gap", "is_too_few"), [(1, True), (50, False)])
def test_groups_differ_in_more_than_the_seed_and_overlaps_are_said(tmp_path, gap, is_too_few):
    for rate, seed in np.ndindex(2, 4):
        written_run(tmp_path / f"{rate}-{seed}", gap * rate + seed**2, seed=seed, rate=rate)
    written_run(tmp_path / "broken", 1000, state="failed")
    written_run(tmp_path / "unfinished", 1000, state="stopped")
    report, _ = make_report([str(tmp_path)])
    found = [(group["settings"], group["runs"], group["mean"], group["iqm"]) for group in report["groups"]]
    assert found == [({"learning.rate": 1}, 4, gap + 3.5, gap + 2.5), ({"learning.rate": 0}, 4, 3.5, 2.5)]
    assert [run["run"] for run in report["failed"]] == [str(tmp_path / "broken")]
    assert any("too few" in note for note in report["notes"]) == is_too_few
    assert report["notes"][-1] == "Left out: 1 stopped." and not report["across_tasks"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_compares_across_tasks_and_keeps_text_as_text(tmp_path, capsys):
    for task, rate, seed in np.ndindex(2, 2, 2):
        values = {"seed": seed, "rate": [HOSTILE, "plain"][rate], "task": [HOSTILE, "B"][task]}
        written_run(tmp_path / f"{task}{rate}{seed}", 100**task * (3 * rate + seed), **values)
    written_run(tmp_path / "broken", 0, state="failed")
    print_report([str(tmp_path)], str(tmp_path / "report.html"), as_json=True)
    overall = json.loads(capsys.readouterr().out)["across_tasks"]
    assert [(row["settings"]["learning.rate"], row["mean"]) for row in overall] == [
        ("plain", 0.875),
        (HOSTILE, 0.125),
    ]
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags and page.text.count(HOSTILE) >= 5 and "Performance profile" in page.text
    assert len(page.sources) == 3
    for source in page.sources:
        picture = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert HOSTILE in "".join(picture.itertext())


def test_an_ordinary_run_is_scored_as_eval_scores_it_and_again_once_its_model_changes(tmp_path):
    run = RunDirectory(shutil.copytree(format1.RUNS / "ncnes", tmp_path / "run"))
    (group,) = launch.last_json(launch.run("hpcrl", "report", run.path, "--json"))["groups"]
    assert group["mean"] == launch.last_json(launch.run("hpcrl.ncnes", "eval", run.path))["score"]
    assert (group["runs"], group["low"], scoring.kept_score(run)) == (1, None, group["mean"])
    run.best_file.write_text("damaged")
    report, _ = make_report([str(run.path)])
    assert not report["groups"] and "cannot be scored" in report["failed"][0]["error"]
