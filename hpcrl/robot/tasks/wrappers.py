"""Wrappers that suit any task: starts that are not solved, and achieved goals."""

from typing import Any

import gymnasium
import numpy as np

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
    """Copies both goals into `info`, where later wrappers leave them alone."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _with_goals(info, observation)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, _with_goals(info, observation)


def _with_goals(info: dict[str, Any], observation: Any) -> dict[str, Any]:
    return info | {name: observation[name] for name in ("achieved_goal", "desired_goal")}
