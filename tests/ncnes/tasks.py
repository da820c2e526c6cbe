"""Environments for the tests, by the ids tests.ncnes.tasks:NAME-v0."""

import itertools
import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

_steps_in_this_process = itertools.count(1)


class Interrupted(CartPoleEnv):
    """CartPole, which signals its own process at the step that SIGNAL_AT_STEP names."""

    def step(self, action):
        if str(next(_steps_in_this_process)) == os.environ.get("SIGNAL_AT_STEP"):
            os.kill(os.getpid(), signal.SIGUSR1)
        return super().step(action)


class Unscorable(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float("nan"), *rest


class Raising(CartPoleEnv):
    def step(self, action):
        raise ZeroDivisionError("the pole is too short")


class Composite(gymnasium.Env):
    """Has every kind of space and no time limit, and refuses an action from outside its space."""

    observation_space = spaces.Dict(cell=spaces.Discrete(3, start=1), place=spaces.Box(-1, 1, (2, 2)))
    action_space = spaces.Dict(
        levers=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        motor=spaces.Tuple([spaces.Box(0, 8, (2,)), spaces.Box(0, 3, (1,), np.int64)]),
        switches=spaces.MultiBinary(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._observation = {"cell": 2, "place": self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)}
        return self._observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self._observation, float(action["motor"][0].sum()), False, False, {}


class Guarded(Composite):
    """Allows one choice of each lever, and holds each switch on or off."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self._new_mask()

    def step(self, action):
        assert (action["levers"] == self._levers + self.action_space["levers"].start).all(), action
        assert (action["switches"] == self._switches).all(), action
        return *super().step(action)[:4], self._new_mask()

    def _new_mask(self):
        self._levers, self._switches = self.np_random.integers([2, 3]), self.np_random.integers(2, size=2)
        levers = tuple(np.eye(count, dtype=np.int8)[n] for count, n in zip((2, 3), self._levers, strict=True))
        return {"action_mask": {"levers": levers, "switches": self._switches.astype(np.int8)}}


for task in (Interrupted, Unscorable, Raising, Composite, Guarded):
    gymnasium.register(f"{task.__name__}-v0", task)
