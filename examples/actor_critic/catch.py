"""An environment of your own: env.id=examples.actor_critic.catch:Catch-v0."""

from typing import Any

import gymnasium
import numpy as np


class Catch(gymnasium.Env):
    """A ball falls a row a step. Move the paddle left, not at all or right, to be under it when it lands."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, rows: int = 6, columns: int = 5, render_mode: str | None = None) -> None:
        self.rows, self.columns, self.render_mode = rows, columns, render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, (rows, columns), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row = 0
        self.ball, self.paddle = self.np_random.integers(self.columns, size=2)
        return self._screen(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.paddle = min(max(self.paddle + action, 0), self.columns - 1)
        self.row += 1
        if self.row < self.rows - 1:
            return self._screen(), 0.0, False, False, {}
        outcome = 1 if self.paddle == self.ball else -1
        return self._screen(), float(outcome), True, False, {"outcome": outcome}  # Gives a win rate.

    def render(self) -> np.ndarray:
        """For eval.gif."""
        return np.dstack([self._screen() * 255] * 3)

    def _screen(self) -> np.ndarray:
        screen = np.zeros((self.rows, self.columns), np.uint8)
        screen[self.row, self.ball] = screen[-1, self.paddle] = 1
        return screen


gymnasium.register("Catch-v0", entry_point=Catch)
