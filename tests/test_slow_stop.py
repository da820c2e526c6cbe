"""A stop in each application, while an environment is in the middle of a very long step."""

import signal

import pytest

from hpcrl.tools.status import status
from tests import launch

TASKS = {
    "ncnes": "env.id=tests.unruly:Unruly-v0",
    "actor_critic": "env.id=tests.unruly:Unruly-v0",
    "robot": "env.id=tests.unruly:UnrulyBox-v0",
    "unizero": "env.ids=[tests.unruly:Unruly-v0]",
}


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("app", TASKS)
def test_a_stop_saves_meanwhile_and_the_run_resumes_from_that(app, ranks, tmp_path):
    run, stuck = tmp_path / "run", tmp_path / "stuck"
    line = f"hpcrl.{app}", f"tests/{app}/tiny.yaml", TASKS[app], f"run.dir={run}", "run.threads=1"
    variables = {"UNRULY": "stuck", "STUCK_WHILE": str(stuck)}
    with launch.Started(*line, "run.steps=1e9", "run.log_seconds=0.2", ranks=ranks, env=variables) as job:
        job.wait_until(lambda: launch.has_trained(run))
        stuck.touch()
        job.wait_until(lambda: "is stuck" in job.output(1))
        job.process.send_signal(signal.SIGTERM)
        job.wait_until(lambda: launch.checkpoints(run), timeout=60)
    while (saved := status(run))["state"] == "running":  # A rank may outlive its launcher a moment.
        pass
    assert saved["updates"] > 0
    log = launch.run(*line, f"run.steps={saved['steps'] + 50}", ranks=ranks).stderr
    assert f"at {saved['steps']:,} steps" in log and "lost" not in log
