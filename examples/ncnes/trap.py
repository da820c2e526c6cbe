"""A deceptive task, after Conti et al. 2018 (arXiv:1712.06560): env.id=examples.ncnes.trap:Trap-v0."""

import math
from typing import Any

import gymnasium
import numpy as np

START, GOAL = (0.0, -0.6), (0.0, 0.8)
SIDE, MOUTH, BACK = 0.5, -0.3, 0.3  # The trap's walls are at x = +-SIDE, from y = MOUTH, and at y = BACK.
SPEED, STEPS, PIXELS = 0.1, 40, 240


class Trap(gymnasium.Env):
    """A point in a square is paid, at the end, minus its distance from a goal.

    The straight way leads into a U, whose back wall is worth -0.5. Any way around it first leads further off.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.x, self.y = (START + self.np_random.uniform(-0.05, 0.05, 2)).tolist()
        self.steps = 0
        return self._position(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Move along each axis in turn, unless a wall is in the way."""
        across, up = action.tolist()
        x = min(max(self.x + SPEED * across, -1.0), 1.0)
        if not (MOUTH < self.y < BACK and (abs(x) < SIDE) != (abs(self.x) < SIDE)):
            self.x = x
        y = min(max(self.y + SPEED * up, -1.0), 1.0)
        if not (abs(self.x) < SIDE and (y < BACK) != (self.y < BACK)):
            self.y = y
        self.steps += 1
        if self.steps < STEPS:
            return self._position(), 0.0, False, False, {}
        distance = math.dist((self.x, self.y), GOAL)
        return self._position(), -distance, True, False, {"is_success": distance < 0.25}

    def render(self) -> np.ndarray:
        """For eval.gif."""
        x, y = np.meshgrid(np.linspace(-1, 1, PIXELS), np.linspace(1, -1, PIXELS))
        picture = np.full((PIXELS, PIXELS, 3), 255, np.uint8)
        picture[(abs(abs(x) - SIDE) < 0.015) & (y > MOUTH) & (y < BACK)] = 0
        picture[(abs(y - BACK) < 0.015) & (abs(x) < SIDE + 0.015)] = 0
        picture[np.hypot(x - GOAL[0], y - GOAL[1]) < 0.07] = 40, 170, 60
        picture[np.hypot(x - self.x, y - self.y) < 0.04] = 30, 90, 220
        return picture

    def _position(self) -> np.ndarray:
        return np.array([self.x, self.y], np.float32)


gymnasium.register("Trap-v0", entry_point=Trap)
