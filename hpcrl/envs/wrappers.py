"""Wrappers that change the form of any task's observations."""

import contextlib
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.envs.batch import Env
from hpcrl.envs.parts import has_planes_last, is_picture
from hpcrl.envs.spaces import describe
from hpcrl.runtime.errors import UsageError


class FrameStack(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Joins each part's last frames on one axis, oldest first. Zeros fill in after a reset.

    Bytes stay bytes, and all else becomes float32. The axis is the last, or if `by_planes` the planes'.
    """

    def __init__(self, env: Env, frames: int, *, by_planes: bool = False) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._named = isinstance(inner, spaces.Dict)
        self._parts = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"": inner}
        self._blank = {name: _blank_frame(part) for name, part in self._parts.items()}
        self.axes = dict.fromkeys(self._parts, -1)
        for name, blank in self._blank.items() if by_planes else ():
            if blank.ndim == 2 and is_picture(self._parts[name]):
                self._blank[name] = blank = blank[None]
            if blank.ndim == 4 or (blank.ndim == 3 and not has_planes_last(blank.shape)):
                self.axes[name] = 0
        self._frames = deque([self._blank] * frames, maxlen=frames)
        stacked = []
        for name, blanks in self._joined().items():
            part: Any = self._parts[name]
            low, high = (0, part.high.max()) if blanks.dtype == np.uint8 else (-np.inf, np.inf)
            stacked.append((name, spaces.Box(low, high, blanks.shape, blanks.dtype.type)))
        self.observation_space = spaces.Dict(stacked) if self._named else stacked[0][1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._frames.extend([self._blank] * len(self._frames))
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        given = observation if self._named else {"": observation}
        self._frames.append({name: self._frame(name, given[name]) for name in self._parts})
        return self._joined() if self._named else self._joined()[""]

    def _frame(self, name: str, value: Any) -> NDArray[Any]:
        blank = self._blank[name]
        return np.array(spaces.flatten(self._parts[name], value), blank.dtype).reshape(blank.shape)

    def _joined(self) -> dict[str, NDArray[Any]]:
        return {
            name: np.concatenate([frame[name] for frame in self._frames], self.axes[name])
            for name in self._parts
        }


def as_array(env: Env) -> Env:
    """Return the environment with one array for an observation. Choices become one-hot."""
    return env if is_array(env.observation_space) else gymnasium.wrappers.FlattenObservation(env)


def is_array(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and bool(space.shape)


def unflattened_space(env: Env) -> spaces.Space[Any]:
    """Return an environment's observations as they were before `as_array`, if a model file can hold those."""
    if isinstance(env, gymnasium.wrappers.FlattenObservation):
        with contextlib.suppress(UsageError):
            describe(env.env.observation_space, bounds=False)
            return env.env.observation_space
    return env.observation_space


def _blank_frame(space: spaces.Space[Any]) -> NDArray[Any]:
    if isinstance(space, spaces.Box) and space.shape:
        return np.zeros(space.shape, np.uint8 if space.dtype == np.uint8 else np.float32)
    return np.zeros(spaces.flatdim(space), np.float32)
