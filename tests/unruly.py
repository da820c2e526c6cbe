"""An environment that misbehaves as the variable UNRULY says, so that a resume can meet it well again."""

import inspect
import os
import signal
import time

import gymnasium
import numpy as np

FAULTS = os.environ.get("UNRULY", "").split()  # A test that trains in its own process sets this instead.
HOME = os.getcwd()
if "handlers" in FAULTS:
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)


class Unruly(gymnasium.Env):
    """Each of its 10 steps pays 1. Where a fault has a time, it is each episode's third step."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, continuous=False):
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else gymnasium.spaces.Discrete(2)
        if "slow_start" in FAULTS:
            print("waiting for a licence", flush=True)
            time.sleep(1000)
        if "chdir" in FAULTS:
            os.chdir(os.path.join(HOME, "assets"))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        observation, faults = self.np_random.uniform(-1, 1, 2).astype(np.float32), FAULTS * (self.steps == 3)
        if "observation" in faults:
            observation[0] = np.nan
        if "signal" in faults and _is_in_the_last_evaluation():
            os.kill(os.getpid(), signal.SIGUSR1)
        if "stuck" in faults and os.path.exists(os.environ["STUCK_WHILE"]):
            print("the simulator is stuck", flush=True)
            time.sleep(1000)
        return observation, np.nan if "reward" in faults else 1.0, False, False, {}

    def close(self):
        if "close" in FAULTS:
            raise OSError("the simulator has gone")


def _is_in_the_last_evaluation():
    """The tests' runs evaluate only at their end, in a method of this name."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_evaluate":
        frame = frame.f_back
    return bool(frame)


gymnasium.register("Unruly-v0", Unruly, max_episode_steps=10, disable_env_checker=True)
gymnasium.register(
    "UnrulyBox-v0", Unruly, max_episode_steps=10, disable_env_checker=True, kwargs={"continuous": True}
)
