"""Whole runs that take the GPU's path, and what a job says about its GPUs."""

import json

import pytest

import hpcrl
from hpcrl.runtime import catalogue
from hpcrl.runtime.comm import hardware
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.report.gpus import GpuMonitor
from hpcrl.runtime.report.metrics import Metrics
from hpcrl.runtime.runner import resolve, train
from hpcrl.runtime.store.rundir import RunDirectory, write_json_lines
from hpcrl.tools.status import print_status, status
from tests import launch
from tests.devices import stand_ins
from tests.devices.dataset import write_moving_squares


@pytest.mark.parametrize(
    ("app", "settings"),
    [
        ("gomoku", {"run.updates": 12, "gate.last_seconds": 0, "monitor.effort": 0}),
        ("alphazero", {"run.updates": 12, "gate.last_seconds": 0, "monitor.effort": 0}),
        ("actor_critic", {"run.updates": 8}),
        ("unizero", {"run.updates": 8, "model.dropout": 0.1, "loss.adaptive_entropy_updates": 10}),
        ("robot", {"run.updates": 30}),
        ("robot.autoencoder", {"run.updates": 8, "model.width": 0.125, "learning.batch": 3}),
    ],
)
def test_a_run_on_the_gpus_path_resumes_on_the_cpus_and_back(app, settings, tmp_path, monkeypatch, capsys):
    files, run = list(launch.ROOT.glob(f"tests/{app}/tiny.yaml")), tmp_path / "run"
    if not files:
        write_moving_squares(tmp_path / "images")
        settings = settings | {"dataset.dir": tmp_path / "images"}
    updates = 0
    for as_gpu in (True, False, True):
        with monkeypatch.context() as patch:
            if as_gpu:
                recorder = stand_ins.replay_on_cpu(patch)
                patch.setattr("hpcrl.robot.learning.sac.suits_kernels", lambda *_: False)
                patch.setattr("hpcrl.rl.on_policy.networks.compiled.suits", lambda *_: False)
            budget = {"run.steps": None, "run.updates": updates + settings["run.updates"]}
            hpcrl.train(app, settings | budget | {"run.dir": run, "run.threads": 1}, files=files)
        assert status(run)["updates"] >= budget["run.updates"] and recorder.replays
        updates = status(run)["updates"]
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("app", "tiny", "large"),
    [
        ("gomoku", {"network.blocks": 2, "network.channels": 16}, {}),
        ("actor_critic", {"env.id": "CartPole-v1"}, {"env.id": "ALE/Pong-v5"}),
        ("unizero", {}, {"model.width": 256}),
        ("robot", {"env.id": "Pendulum-v1"}, {"env.id": "Pendulum-v1", "algorithm.recipe": "reference"}),
        ("robot", {"algorithm.name": "ppo"}, {"algorithm.name": "ppo", "ppo.hidden": [2048]}),
    ],
)
def test_auto_leaves_a_tiny_network_on_the_cpu(app, tiny, large, monkeypatch, capsys):
    monkeypatch.setattr(hardware, "visible_gpus", lambda: ("a",))
    app = catalogue.find(app)

    def device(values):
        return train._lay_out(app, resolve.new_config(app, values), Group()).instances[0].device

    assert [device(large), device(tiny | {"run.device": "cuda"})] == ["cuda:0"] * 2
    assert not capsys.readouterr().err.count("run.device=cuda")
    assert device(tiny) == "cpu" and capsys.readouterr().err.count("run.device=cuda") == 1


@pytest.mark.parametrize(("load", "limit"), [(0.97, "inference"), (0.4, "selfplay")])
def test_status_shows_each_gpu_and_names_a_full_one(tmp_path, capsys, load, limit):
    attempt = {"app": "gomoku", "ranks": 4, "resumed_from": {"seconds": 0}}
    attempt["roles"] = {"trainer": [0], "inference": [1], "selfplay": [2, 3]}
    attempt["gpus"] = {"gpu0": {"host": "node", "roles": ["trainer", "inference"]}}
    run = RunDirectory(tmp_path)
    run.add_attempt(attempt)
    row = {"busy/trainer": 0.1, "busy/inference": 0.3, "busy/selfplay": 0.6, "gpu0/busy": load}
    rows = [row | {"seconds": n, "steps": n, "gpu0/memory_mib": 900, "gpu0/batch": 1000 * n} for n in (1, 3)]
    write_json_lines(run.metrics_file, rows)

    print_status([str(tmp_path)], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["gpus"]["gpu0"] == attempt["gpus"]["gpu0"] | {
        "busy": load,
        "memory_mib": 900,
        "batch": 2000,
    }
    assert report["limited_by"] == limit
    print_status([str(tmp_path)], as_json=False)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("gpu0 "))
    assert f"{load:.0%}" in line and "2,000" in line and ("limits the job" in line) == (load > 0.9)


def test_a_gpu_that_the_driver_cannot_measure_costs_one_warning(capsys):
    monitor, metrics = GpuMonitor({"no-such-gpu": "gpu0"}), Metrics()
    for _ in range(2):
        monitor.sample(metrics)
    assert not metrics.values() and capsys.readouterr().err.count("gpu0 is not logged") == 1
