"""`hpcrl.train`, in this process and from a script."""

import contextlib
import gc
import os
import re
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

import hpcrl
from hpcrl.nn.optim import torch_device
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.runner.process_state import restoring_the_process
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.runtime.toy import app as toy

TINY = launch.ROOT / "tests/ncnes/tiny.yaml"


class Troubled(CartPoleEnv):
    """Sends this process a signal at its 30th step, or with none raises."""

    def __init__(self, signal_number=None):
        super().__init__()
        self.signal_number, self.steps = signal_number, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30:
            os.kill(os.getpid(), int(self.signal_number))
        return super().step(action)


gymnasium.register("JustRegistered-v0", Troubled)


def test_it_trains_as_the_command_does_and_then_resumes(tmp_path):
    nested = {"run": {"dir": tmp_path / "function", "seed": np.int64(3)}, "policy.hidden": (5,)}
    run = hpcrl.train("ncnes", nested | {"env": {"options": {"max_episode_steps": 30}}}, files=[TINY])
    words = "run.seed=3", "policy.hidden=[5]", "env.options={max_episode_steps: 30}"
    launch.run("hpcrl.ncnes", TINY, f"run.dir={tmp_path / 'command'}", *words)
    assert run == tmp_path / "function" and isinstance(run, Path)
    np.testing.assert_equal(read_model(run).model, read_model(tmp_path / "command").model)
    steps = status(run)["steps"]
    hpcrl.train("ncnes", {"run.dir": run, "run.steps": 2 * steps})
    assert (status(run)["attempts"], status(run)["state"]) == (2, "finished")
    assert status(run)["steps"] >= 2 * steps


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    settings = torch.get_num_threads(), torch.get_default_dtype(), torch.get_default_device()
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), gc.isenabled(), gc.get_freeze_count()
    return handlers, variables, settings, modes, torch.get_rng_state().tolist()


def test_it_trains_alike_whatever_the_caller_has_set_and_leaves_that_as_it_was(tmp_path):
    def weights(name):
        settings = {"run.dir": tmp_path / name, "run.threads": 1}
        run = hpcrl.train("actor-critic", settings, files=launch.ROOT / "tests/actor_critic/tiny.yaml")
        return Checkpoints(run, "actor_critic").newest_good(pytest.fail).states("trainer")[0]["model"]

    torch.set_flush_denormal(False)  # Another test may have left it on.
    plain = weights("plain")
    with contextlib.ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.float32)
        undo.callback(gc.enable)
        torch.set_default_dtype(torch.float64)
        torch.set_num_threads(2)
        gc.disable()
        with torch.no_grad(), torch.autocast("cpu"), torch.device("meta"):
            before = process_state()
            odd = weights("odd")
            assert process_state() == before
    np.testing.assert_equal(odd["weights"], plain["weights"])
    assert torch.tensor(1e-40).mul(1).item() > 0


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_tensor_float_32_is_as_the_caller_had_it(precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)  # There may be no GPU.
    torch.set_float32_matmul_precision(precision)
    try:
        with restoring_the_process():
            torch_device("cuda:0", 1)
            assert torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == precision
        assert torch.backends.cuda.matmul.allow_tf32 == (precision == "medium")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_runs_replay_is_freed_when_it_returns(tmp_path):
    def replays():
        return sum(type(thing) is ReplayBuffer for thing in gc.get_objects())

    gc.collect()
    before = replays()
    gc.disable()
    try:
        hpcrl.train(toy.APP, {"run.dir": tmp_path, "run.steps": 5})
        assert replays() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("app", "settings", "named"),
    [
        ("robto", {}, "Did you mean robot"),
        ("ncnes", {"run": {"sed": 1}}, "Did you mean run.seed"),
        ("ncnes", {"run.steps": -1}, "run.steps=-1"),
        ("ncnes", {"run": 3}, "is a section"),
        ("ncnes", {"run.seed": 1, "run": {"seed": 2}}, "set twice"),
        ("ncnes", {"env.options": {"callback": print}}, "env.options"),
        ("ncnes", {"env.id": "CartPoel-v1"}, "Did you mean CartPole-v1"),
    ],
)
def test_bad_input_raises_value_error_and_writes_nothing(tmp_path, app, settings, named):
    with pytest.raises(ValueError, match=named):
        hpcrl.train(app, {"run.dir": tmp_path / "run"} | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("number", "raised", "state"),
    [
        (None, RuntimeError, "failed"),
        (signal.SIGINT, KeyboardInterrupt, "stopped"),
        (signal.SIGUSR1, SystemExit, "stopped"),
    ],
)
def test_a_fault_or_a_signal_is_raised_and_the_next_call_goes_on(tmp_path, number, raised, state):
    settings = {"run.dir": tmp_path, "env.id": "JustRegistered-v0", "run.steps": 4000}
    with pytest.raises(raised, match="TypeError" if raised is RuntimeError else None):
        hpcrl.train("ncnes", settings | {"env.options": {"signal_number": number}}, files=[TINY])
    assert status(tmp_path)["state"] == state
    hpcrl.train("ncnes", settings | {"env.options": {"signal_number": 0}})
    assert status(tmp_path)["state"] == "finished"


def test_a_callback_gets_every_row_and_only_false_stops_the_run(tmp_path):
    rows = []
    settings = {"run.dir": tmp_path, "run.steps": 30, "run.log_steps": 5}
    hpcrl.train(toy.APP, settings, callback=lambda row: rows.append(row) or 0)
    merged = {row["steps"]: row for row in rows}  # The file has one row for a step.
    assert list(merged.values()) == launch.metrics(tmp_path) and len(merged) >= 6
    assert status(tmp_path)["state"] == "finished"

    settings["run.steps"] = 10**9
    assert hpcrl.train(toy.APP, settings, callback=lambda row: np.less(row["steps"], 50)) == tmp_path
    saved = Checkpoints(tmp_path, "toy").newest_good(pytest.fail)
    assert status(tmp_path)["state"] == "stopped" and 50 <= saved.counters.steps <= 55


def test_a_callbacks_error_is_raised_once_the_run_has_a_checkpoint(tmp_path):
    with pytest.raises(KeyError, match="no such metric"):
        hpcrl.train(
            toy.APP, {"run.dir": tmp_path, "run.steps": 10**9}, callback=lambda row: row["no such metric"]
        )
    assert status(tmp_path)["state"] == "stopped" and launch.checkpoints(tmp_path)
    with pytest.raises(ValueError, match="callback must be a function"):
        hpcrl.train(toy.APP, {"run.dir": tmp_path}, callback=[])


def test_a_signal_is_raised_even_if_the_callback_stops_the_run_too(tmp_path):
    def callback(row):
        os.kill(os.getpid(), signal.SIGUSR1)
        return False

    with pytest.raises(SystemExit, match="75"):
        hpcrl.train(toy.APP, {"run.dir": tmp_path, "run.steps": 10**9}, callback=callback)


def test_the_notebook_example_learns_on_two_ranks(tmp_path):
    printed = launch.run("examples.notebook", ranks=2, cwd=tmp_path).stdout
    returns = dict(re.findall(r"rate=(\S+): a return of (-\d+\.\d)", printed))
    assert float(returns["0.003"]) > -3 and float(returns["1e-06"]) < -6
    assert status(tmp_path / "runs/thermostat-0.003")["ranks"] == 2
