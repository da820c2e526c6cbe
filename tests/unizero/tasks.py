"""Environments that are quickly learnt, and some that go wrong when they are evaluated."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from hpcrl.unizero.tasks.envs import TRAINING_SEEDS


class Echo(gymnasium.Env):
    """A cue, and then a blank at which naming the cue earns 1 and anything else a fine. It takes a memory."""

    def __init__(self):
        self.observation_space = Dict({"cue": Discrete(4)})
        self.action_space = Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.shown = int(self.np_random.integers(1, 4)), True
        return {"cue": self.cue}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        over, self.shown = not self.shown, False
        return {"cue": 0}, over * (1.0 if action == self.cue else -self.cue / 2), over, False, {}


class Aim(gymnasium.Env):
    """One step, which costs its distance from a target between 11 and 13."""

    def __init__(self, trouble=None, actions=None, fee=0):
        self.observation_space = Box(-1, 1, (1,))
        self.action_space = actions or Box(10, 14, (1,))
        self.trouble, self.fee = trouble, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.evaluated = seed is not None and seed >= TRAINING_SEEDS
        self.place = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.evaluated and self.trouble == "raise":
            raise RuntimeError("told to")
        over = not (self.evaluated and self.trouble == "linger")
        return self.place.copy(), -self.fee - abs(float(action[0] - 12 - self.place[0])), over, False, {}


class Spot(gymnasium.Env):
    """Five screens with a small spot on rough scenery. Naming the half that it is in earns 1."""

    def __init__(self, side=40, bright=255):
        self.observation_space, self.action_space = Box(0, bright, (side, side, 3), np.uint8), Discrete(2)
        self.scenery = np.random.default_rng(0).integers(
            bright // 2 + 1, size=(side, side, 3), dtype=np.uint8
        )
        self.bright = bright

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == self.half)
        return self.draw(), reward, self.steps == 5, False, {}

    def draw(self):
        screen, side = self.scenery.copy(), len(self.scenery)
        self.half, row = self.np_random.integers([0, side // 4], [2, 3 * side // 4])
        column = side // 5 + self.half * side // 2
        screen[row : row + 3, column : column + 3] = self.bright
        return screen


gymnasium.register("Spot-v0", Spot)
SPOT = "tests.unizero.tasks:Spot-v0"
gymnasium.register("Echo-v0", Echo)
gymnasium.register("Aiming-v0", Aim)
gymnasium.register("Failing-v0", Aim, kwargs={"trouble": "raise"})
gymnasium.register("Endless-v0", Aim, kwargs={"trouble": "linger"})
gymnasium.register("Pairs-v0", Aim, kwargs={"actions": MultiDiscrete([2, 2])})
ECHO, AIM, RAISING, ENDLESS, PAIRS = (
    f"tests.unizero.tasks:{name}-v0" for name in ("Echo", "Aiming", "Failing", "Endless", "Pairs")
)
