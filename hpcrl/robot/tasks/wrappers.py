"""Wrappers that suit any task: starts that are not solved, achieved goals, and stacked frames."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.envs.batch import Env
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import Fault

SEED_LIMIT = 2**31
RESET_ATTEMPTS = 100


class UnsolvedStart(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Resets again while `info["is_success"]`. Every reset gets a seed, or panda-gym would draw its own."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._seeds = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:
            self._seeds = seeds.stream(seed, "resets")
        for _ in range(RESET_ATTEMPTS):
            seed = int(self._seeds.integers(SEED_LIMIT)) if seed is None else seed
            observation, info = self.env.reset(seed=seed, options=options)
            if not info.get("is_success"):
                return observation, info
            seed = None
        raise Fault(f"the task was already solved at each of {RESET_ATTEMPTS} resets. Check env.options.")


class AchievedGoal(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies the achieved goal into `info`, where later wrappers leave it alone."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | {"achieved_goal": observation["achieved_goal"]}
        return observation, reward, terminated, truncated, info


class FrameStack(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Joins each part's last frames on its last axis, oldest first. Zeros fill in after a reset."""

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._named = isinstance(inner, spaces.Dict)
        self._parts = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"": inner}
        shapes = {name: _frame_shape(part) for name, part in self._parts.items()}
        self._blank = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        self._frames = deque([self._blank] * frames, maxlen=frames)
        stacked = [
            (name, spaces.Box(-np.inf, np.inf, (*s[:-1], s[-1] * frames))) for name, s in shapes.items()
        ]
        self.observation_space = spaces.Dict(stacked) if self._named else stacked[0][1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._frames.extend([self._blank] * len(self._frames))
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        given = observation if self._named else {"": observation}
        self._frames.append({name: self._frame(name, given[name]) for name in self._parts})
        stacked = {name: np.concatenate([frame[name] for frame in self._frames], -1) for name in self._parts}
        return stacked if self._named else stacked[""]

    def _frame(self, name: str, value: Any) -> NDArray[np.float32]:
        return np.array(spaces.flatten(self._parts[name], value), np.float32).reshape(self._blank[name].shape)


def _frame_shape(space: spaces.Space[Any]) -> tuple[int, ...]:
    return space.shape if isinstance(space, spaces.Box) and space.shape else (spaces.flatdim(space),)
