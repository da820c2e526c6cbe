"""Every environment that an application makes is closed once, however its work ends."""

import signal

import gymnasium
import numpy as np
import pytest

import hpcrl
from tests import launch
from tests.test_any_task import command

BRIEF = {
    "actor_critic": {"run.steps": 40, "actor.games": 2, "actor.rollout": 8, "eval.episodes": 2},
    "ncnes": {"run.steps": 40, "evolution.samples": 2, "test.episodes": 2},
    "unizero": {
        "run.steps": 20,
        "collect.games": 2,
        "collect.steps": 5,
        "learning.batch": 2,
        "eval.episodes": 2,
    },
    "robot": {"run.steps": 40, "sac.batch": 4, "sac.warm_up": 20, "sac.buffer": 100, "sac.hidden": [4]},
}
EVENTS = []


class Licensed(gymnasium.Env):
    """Notes its making and its closing, also in the file `log`. `fault` is what goes wrong with it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, continuous=False, fault="", log=None, render_mode=None):
        self.observation_space = gymnasium.spaces.Box(0, 1, (3 if fault == "wider" else 2,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else gymnasium.spaces.Discrete(2)
        if fault == "actions":
            self.action_space = gymnasium.spaces.Text(3)
        if fault == "observations":
            self.observation_space = gymnasium.spaces.Space()
        self.fault, self.log, self.render_mode = fault, log, render_mode
        self.note("made")

    def note(self, event):
        EVENTS.append((event, self))
        if self.log:
            with open(self.log, "a") as file:
                print(event, file=file)

    def reset(self, *, seed=None, options=None):
        if self.fault == "reset":
            raise RuntimeError("no licence")
        return np.zeros(2, np.float32), {}

    def step(self, action):
        if self.fault == "step":
            raise RuntimeError("no licence")
        if self.fault == "signal":
            signal.raise_signal(signal.SIGTERM)
        return np.zeros(2, np.float32), 1.0, False, False, {}

    def render(self):
        return None if self.fault == "render" else np.zeros((4, 4, 3), np.uint8)

    def close(self):
        self.note("closed")


gymnasium.register("Licensed-v0", Licensed, max_episode_steps=5, disable_env_checker=True)


def train(app, directory, **settings):
    options = {"continuous": app == "robot", "fault": settings.pop("fault", "")}
    task = {"env.id": "tests.test_closing:Licensed-v0", "env.options": options}
    return hpcrl.train(app, task | BRIEF[app] | {"run.dir": directory, "run.threads": 1} | settings)


def assert_all_closed():
    made, closed = (sorted(id(env) for event, env in EVENTS if event == kind) for kind in ("made", "closed"))
    EVENTS.clear()
    assert made and made == closed


@pytest.mark.parametrize("app", BRIEF)
def test_training_and_the_commands_close_what_they_make(app, tmp_path):
    EVENTS.clear()
    run = str(train(app, tmp_path / "run"))
    assert_all_closed()
    film = {"eval.gif": str(tmp_path / "film.gif"), "eval.episodes": 2}
    command(app, "eval")([run], film)
    assert_all_closed()
    for fault in ("reset", "step", "render", "wider"):
        with pytest.raises((RuntimeError, ValueError)):
            command(app, "eval")([run], film | {"env.options": {"fault": fault}})
        assert_all_closed()
    with pytest.raises(ValueError, match=r"Check env.options|Undo the change|Use a new run.dir"):
        train(app, run, fault="wider", **{"run.steps": 1000})
    assert_all_closed()


@pytest.mark.parametrize("fault", ["actions", "observations", "reset", "step"])
@pytest.mark.parametrize("app", BRIEF)
def test_a_run_that_fails_closes_them(app, fault, tmp_path):
    EVENTS.clear()
    with pytest.raises((RuntimeError, ValueError)):
        train(app, tmp_path, fault=fault)
    assert_all_closed()


def test_a_signal_closes_them_before_it_ends_eval(tmp_path):
    run, log = train("ncnes", tmp_path / "run"), tmp_path / "log"
    words = "env.options.fault=signal", f"env.options.log={log}"
    launch.run("hpcrl.ncnes", "eval", run, *words, expect=-signal.SIGTERM)
    events = log.read_text().split()
    assert events.count("made") == events.count("closed") > 1
