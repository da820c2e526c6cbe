"""`hpcrl.train`, in this process and from a script."""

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
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch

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


def test_it_leaves_the_process_as_it_found_it(tmp_path):
    def process():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
        return handlers, torch.get_num_threads(), torch.get_rng_state().tolist(), os.getenv("OMP_NUM_THREADS")

    torch.set_num_threads(2)
    before = process()
    settings = {"run.dir": tmp_path, "run.threads": 1}
    hpcrl.train("actor-critic", settings, files=launch.ROOT / "tests/actor_critic/tiny.yaml")
    assert process() == before and status(tmp_path)["updates"] > 0
    assert torch.tensor(1e-40).mul(1).item() > 0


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


def test_the_notebook_example_learns_on_two_ranks(tmp_path):
    printed = launch.run("examples.notebook", ranks=2, cwd=tmp_path).stdout
    returns = dict(re.findall(r"rate=(\S+): a return of (-\d+\.\d)", printed))
    assert float(returns["0.003"]) > -3 and float(returns["1e-06"]) < -6
    assert status(tmp_path / "runs/thermostat-0.003")["ranks"] == 2
