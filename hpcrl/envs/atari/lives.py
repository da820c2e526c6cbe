"""A lost life as the end of an episode, for learners. The game itself plays on."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray


class LostLives:
    """Tells which of a vector's games have just lost a life, for a learner to treat as terminal."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._lives = np.array(info["lives"])

    def after_step(self, info: dict[str, Any]) -> NDArray[np.bool_]:
        before, self._lives = self._lives, np.array(info["lives"])
        return self._lives < before


class EpisodicLife(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Ends an episode at each lost life (Mnih et al. 2015). The next `reset` plays on in the same game."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._lives = 0
        self._paused: tuple[Any, dict[str, Any]] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        paused, self._paused = self._paused, None
        observation, info = paused if paused and seed is None else self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        lost_life, self._lives = info["lives"] < self._lives, info["lives"]
        if lost_life and not (terminated or truncated):
            self._paused = observation, info
        return observation, reward, terminated or lost_life, truncated, info
