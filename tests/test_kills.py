import pytest

from tests.benchmarks.kills import kill_and_resume


@pytest.mark.slow
def test_a_run_resumes_after_a_kill_in_its_stop_its_training_and_its_start(tmp_path):
    assert len(kill_and_resume("gomoku", tmp_path, kills=3, seed=0)) == 3
