"""The strategy game between two agents, as a PettingZoo environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from hpcrl.envs.strategy import batch, observation, picture, rules
from hpcrl.envs.strategy.env import StrategyVectorEnv
from hpcrl.envs.strategy.scripts import SCRIPTS, scripted_command
from hpcrl.runtime.errors import UsageError


class StrategyParallelEnv(ParallelEnv[str, NDArray[np.uint8], int]):
    """Each side sees the map as the single learner does. Its `opponents` can play either."""

    metadata = {  # noqa: RUF012
        "name": "strategy",
        "render_modes": ["rgb_array"],
        "render_fps": 4,
        "zero_sum": True,
        "opponents": list(SCRIPTS),
    }

    def __init__(self, *, frame_skip: int = 50, render_mode: str | None = None) -> None:
        self._games = StrategyVectorEnv(frame_skip=frame_skip, render_mode=render_mode)
        self._frame_skip, self.render_mode = frame_skip, render_mode
        self.possible_agents = ["blue", "red"]
        self.agents: list[str] = []
        self._spaces = Box(0, 255, observation.SHAPE, np.uint8), Discrete(rules.COMMANDS)

    def observation_space(self, agent: str) -> Any:
        return self._spaces[0]

    def action_space(self, agent: str) -> Any:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._games.reset(seed=seed)
        self.agents = list(self.possible_agents)
        planes = np.zeros((2, *observation.SHAPE), np.uint8)
        batch.step_both_sides(self._games.games, rules.IDLE, rules.IDLE, 0, planes)
        return self._both(*planes), self._both({}, {})

    def step(self, actions: dict[str, int]) -> Any:
        blue, red = (int(actions[name]) for name in self.possible_agents)
        if min(blue, red) < 0 or max(blue, red) >= rules.COMMANDS:
            raise UsageError(f"each side needs one command from 0 to {rules.COMMANDS - 1}.")
        planes = np.zeros((2, *observation.SHAPE), np.uint8)
        outcome, is_over = batch.step_both_sides(self._games.games, blue, red, self._frame_skip, planes)
        if is_over:
            self.agents = []
        rewards, ends = self._both(float(outcome), float(-outcome)), self._both(is_over, is_over)
        return self._both(*planes), rewards, ends, self._both(False, False), self._both({}, {})

    def opponent_action(self, opponent: str, agent: str) -> int:
        return scripted_command(self._games.games[0], self.possible_agents.index(agent), SCRIPTS[opponent])

    def render(self) -> Any:
        return picture.draw(self._games.games[0]) if self.render_mode else None

    def _both(self, blue: Any, red: Any) -> dict[str, Any]:
        return {"blue": blue, "red": red}
