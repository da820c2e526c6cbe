"""The inference role on CPUs, under the real mpiexec."""

import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hpcrl.rl.inference.client import InferenceClient
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.rl.inference.shared import BatchShapes, SharedBatches
from hpcrl.runtime.errors import Fault
from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch


@pytest.mark.slow
def test_served_workers_play_the_games_that_they_would_play_alone(tmp_path):
    words = "tests/gomoku/tiny.yaml", f"run.dir={tmp_path}", "batches=150"
    figures = launch.last_json(launch.run("tests.gomoku.served_selfplay", *words, ranks=5))
    assert figures["same"] and figures["bytes_compared"] > 10_000


def test_a_worker_does_not_wait_for_a_role_that_has_left():
    shapes = BatchShapes(1, 2, (3,), np.float32, ((1,),))
    memory = np.zeros(SharedBatches.size(shapes, 1), np.uint8)
    job = SimpleNamespace(index=0, served=[0], shared_memory=memory, device="cpu", gpu=None)
    job.reserve_shared_memory = lambda size: None
    server = InferenceServer(job, shapes, lambda: None, build=None)
    future = InferenceClient(job, shapes).submit(np.ones((2, 3)))
    server.close()
    with pytest.raises(Fault, match="has left"):
        future.result()


@pytest.mark.slow
def test_a_run_resumes_after_its_server_is_killed_and_after_a_signal(tmp_path):
    command = "hpcrl.gomoku", "tests/gomoku/tiny.yaml", f"run.dir={tmp_path}", "run.inference=served"
    command += "run.log_seconds=0.1", "run.checkpoint_minutes=0.005", "gate.last_seconds=0"
    run, segments = RunDirectory(tmp_path), set(Path("/dev/shm").glob("*"))

    def has_saved(updates):
        return launch.checkpoints(tmp_path) and status(tmp_path)["updates"] > updates + 20

    with launch.Started(*command, "run.steps=1e12", ranks=5) as job:
        job.wait_until(lambda: has_saved(0) and run.status()["checkpoint_steps"])
        (server,) = run.attempts()[-1]["roles"]["inference"]
        mapped = {Path(part.path) for part in job.ranks()[server].memory_maps()}
        job.ranks()[server].kill()
        assert job.finish(expect=None).returncode not in (0, 2, 75)
    assert not (set(Path("/dev/shm").glob("*")) - segments) & mapped
    with launch.Started(*command, "run.steps=1e12", ranks=4) as job:
        job.wait_until(lambda: len(run.attempts()) == 2)
        resumed = run.attempts()[-1]["resumed_from"]
        job.wait_until(lambda: has_saved(resumed["updates"]))
        job.process.send_signal(signal.SIGUSR1)
        assert "served by 3" in job.finish(expect=75).stderr
    stopped = status(tmp_path)
    assert stopped["steps"] > resumed["steps"] > 0 and stopped["metrics"]["inference0/batch"] > 1

    launch.run(*command, f"run.steps={stopped['steps'] + 200}")  # One process has no rank to spare.
    assert "inference" not in status(tmp_path)["roles"]


@pytest.mark.slow
def test_served_actors_learn_within_their_lag_with_gradients_summed_by_gloo(tmp_path):
    words = "configs/actor_critic/cartpole.yaml", "run.steps=80000", "run.log_steps=5000"
    words += "run.inference=served", "actor.max_lag=1"
    words += "trainer.count=2", "run.all_reduce=gloo", "eval.episodes=8", "eval.max_steps=200"
    launch.run("hpcrl.actor_critic", f"run.dir={tmp_path}", *words, ranks=7)
    report = status(tmp_path)
    assert [len(report["roles"][role]["ranks"]) for role in ("trainer", "inference", "actor")] == [2, 1, 3]
    metrics = report["metrics"]
    assert metrics["all_reduce"] == "gloo" and metrics["largest_lag"] <= 1
    # Actors that kept their first weights would go on scoring about 22.
    assert max(row.get("episode_return", 0) for row in launch.metrics(tmp_path)) > 45


@pytest.mark.slow
def test_a_served_actor_that_fails_leaves_a_checkpoint(tmp_path):
    words = "env.id=tests.actor_critic.helpers:WearingOut-v0", "run.inference=served", "eval.max_steps=3"
    words += ("actor.max_lag=0",)  # So that the second rollout, which fails, waits for the first update.
    result = launch.run("hpcrl.actor_critic", f"run.dir={tmp_path}", *words, ranks=4, expect=1)
    assert "(actor)" in result.stderr and "worn out" in result.stderr and status(tmp_path)["updates"] > 0
