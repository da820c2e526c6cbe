from tests import launch


def test_doctor_reports_on_every_rank_once_and_leaves_nothing_behind(tmp_path):
    report = launch.run("hpcrl", "doctor", tmp_path, ranks=2).stdout
    for fact in ("MPI library", "2 on 1 host", "GPUs", "threads", "latency", "bandwidth", "test write"):
        assert fact in report
    assert report.count("Nothing stands in the way") == 1 and not list(tmp_path.iterdir())


def test_doctor_says_what_to_fix(tmp_path):
    report = launch.run("hpcrl", "doctor", tmp_path / "missing", expect=1).stdout
    assert "Fix: the test write failed" in report
