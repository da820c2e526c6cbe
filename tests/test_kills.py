from tests.benchmarks.kills import kill_and_resume


def test_a_run_resumes_after_each_kill_of_a_random_rank(tmp_path):
    assert len(kill_and_resume(tmp_path, kills=3, seed=0)) == 3
