"""Small tasks with known answers, for every application. Name one as tests.tasks:Recall-v0."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Recall(gymnasium.Env):
    """Shows one of two cues, then `delay` steps of nothing, and then pays 1 for naming it. Chance is 0.5."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay=20):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.eye(3, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps > self.delay
        observation = np.array([0, 0, self.steps == self.delay], np.float32)
        return observation, float(is_over and action == self.cue), is_over, False, {}


class Cue(gymnasium.Env):
    """Each of ten steps shows one of two cues, and the matching action pays 1. Chance is 5."""

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = float((np.ravel(action)[0] > 0) == self.cue)
        return self.draw(), reward, False, False, {}

    def draw(self):
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue]


class Shop(gymnasium.Env):
    """Action n pays n, but only two of five are allowed, and any other raises. The best mean is 3 a step.

    `source` is where the mask is given. Only as part of the observation can a network see it. With
    `late`, the first step allows everything, and has no mask.
    """

    action_space = spaces.Discrete(5)

    def __init__(self, source="info"):
        self.source, self.observation_space = source, spaces.Box(0, 1, (1,))
        if source == "observation":
            self.observation_space = spaces.Dict(
                clock=self.observation_space, action_mask=spaces.MultiBinary(5)
            )
        if source == "method":
            self.action_masks = lambda: self.mask.tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw()

    def step(self, action):
        if not self.mask[action]:
            raise RuntimeError(f"{action} is not allowed by {self.mask}")
        self.steps += 1
        observation, info = self.draw()
        if is_over := self.steps == 10:
            self.mask[:] = 0
        return observation, float(action), is_over, False, info

    def draw(self):
        self.mask = self.np_random.permutation(np.array([1, 1, 0, 0, 0], np.int8))
        clock = np.array([self.steps / 10], np.float32)
        if self.source == "observation":
            return {"clock": clock, "action_mask": self.mask}, {}
        if self.source == "late" and not self.steps:
            self.mask[:] = 1
            return clock, {}
        return clock, {} if self.source == "method" else {"action_mask": self.mask}


class Stage(gymnasium.Env):
    """A curriculum's stage. It shows noise, and then `offset` plus noise of the size `spread`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False, offset=1, spread=0, wage=1):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.offset, self.spread, self.wage = offset, spread, wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        return self.draw(), self.wage, False, False, {}

    def draw(self):
        return self.np_random.normal([0, self.offset], [1, self.spread]).astype(np.float32)


class Wall(Stage):
    """A picture of one grey, `offset`."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def draw(self):
        return np.full((8, 8, 3), self.offset, np.uint8)


class Story(Cue):
    observation_space = spaces.Dict(cue=Cue.observation_space, story=spaces.Sequence(spaces.Discrete(9)))

    def draw(self):
        return {"cue": super().draw(), "story": (1, 2)}


class Dials(Cue):
    def __init__(self):
        self.action_space = spaces.MultiDiscrete([2, 3])


class PictureAndVector(gymnasium.Env):
    """A square lies in the left or the right half of a picture, and a vector says whether to swap the sides.

    Each of ten steps pays 1 for the side that results. With the part that `hide` names left blank, the best
    mean is 5.
    """

    def __init__(self, continuous=False, hide=None, size=32):
        self.hide, self.size = hide, size
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        picture = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, swap=spaces.Box(-2, 2, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = float((np.ravel(action)[0] > 0) == self.side)
        return self.draw(), reward, False, False, {}

    def draw(self):
        half, side = self.size // 2, self.size // 4
        right, swap, y, x = self.np_random.integers([2, 2, self.size - side, half - side])
        picture = self.np_random.integers(40, size=(self.size, self.size, 3), dtype=np.uint8)
        picture[y : y + side, right * half + x :][:, :side, 0] = 255
        vector = np.array([2 * swap - 1, self.np_random.uniform(-1, 1)], np.float32)
        self.side = right != swap
        return {"picture": picture * (self.hide != "picture"), "swap": vector * (self.hide != "vector")}


class Workshop(gymnasium.Env):
    """Each of three jobs shows its best machine, which pays 1. One other is broken, and using it raises.

    The best mean is 3 a step. Random play among the allowed machines gets 1/2 + 1/3 + 1/4.
    """

    action_space = spaces.MultiDiscrete([3, 4, 5], start=[0, 1, -2])
    observation_space = spaces.MultiDiscrete([3, 4, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw()

    def step(self, action):
        machines = action - self.action_space.start
        if (machines == self.broken).any():
            raise RuntimeError(f"{action} uses a broken machine")
        reward = float((machines == self.best).sum())
        observation, info = self.draw()
        return observation, reward, False, False, info

    def draw(self):
        counts = self.action_space.nvec
        self.best = self.np_random.integers(counts)
        self.broken = (self.best + self.np_random.integers(1, counts)) % counts
        masks = tuple(
            (np.arange(n) != broken).astype(np.int8) for n, broken in zip(counts, self.broken, strict=True)
        )
        return self.best.copy(), {"action_mask": masks}


class Console(gymnasium.Env):
    """Every kind of action in one dictionary, each of which pays up to 1 for following the cue that is shown.

    The mask forbids the knob's last position and holds the last switch on. The best mean is 4 a step.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Dict(
        knob=spaces.Discrete(3, start=1),
        lever=spaces.Tuple([spaces.Box(0, 10, (1,)), spaces.MultiDiscrete([2])]),
        switches=spaces.MultiBinary(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw()

    def step(self, action):
        if not self.action_space.contains(action) or action["knob"] == 3 or not action["switches"][1]:
            raise RuntimeError(f"{action} is not allowed")
        (position,), (gear,) = action["lever"]
        reward = sum([action["knob"] == 1 + self.cue, gear == self.cue, action["switches"][0] == self.cue])
        reward += 1 - abs(position - (2, 7)[self.cue]) / 5
        observation, info = self.draw()
        return observation, reward, False, False, info

    def draw(self):
        self.cue = int(self.np_random.integers(2))
        return self.cue, {"action_mask": {"knob": np.int8([1, 1, 0]), "switches": np.int8([2, 1])}}


def blind_pendulum(**options):
    """Return Pendulum-v1 without its velocity."""
    env = gymnasium.make("Pendulum-v1", disable_env_checker=True, **options)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[:2], spaces.Box(-1, 1, (2,)))


def unlicensed(**options):
    print("waiting for a licence")
    raise SystemExit("there is none")


def rescaled(task, rewards=1, observations=1, **options):
    """Return a task in other units."""
    env = gymnasium.make(task, disable_env_checker=True, **options)
    space = env.observation_space
    scaled = spaces.Box(space.low * observations, space.high * observations, dtype=space.dtype)
    env = gymnasium.wrappers.TransformObservation(env, lambda seen: seen * observations, scaled)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * rewards)


gymnasium.register("Recall-v0", Recall)
gymnasium.register("Cue-v0", Cue, max_episode_steps=10)
gymnasium.register("Shop-v0", Shop)
gymnasium.register("Stage-v0", Stage, max_episode_steps=10)
gymnasium.register("Wall-v0", Wall, max_episode_steps=10)
gymnasium.register("Story-v0", Story, max_episode_steps=10)
gymnasium.register("Dials-v0", Dials, max_episode_steps=10)
gymnasium.register("PictureAndVector-v0", PictureAndVector, max_episode_steps=10)
gymnasium.register("Workshop-v0", Workshop, max_episode_steps=10)
gymnasium.register("Console-v0", Console, max_episode_steps=10)
gymnasium.register("BlindPendulum-v0", blind_pendulum, max_episode_steps=200)
gymnasium.register("Unlicensed-v0", unlicensed)
gymnasium.register("Rescaled-v0", rescaled)
