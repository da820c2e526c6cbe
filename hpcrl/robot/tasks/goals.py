"""What hindsight replay needs of a task with goals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, flatdim
from numpy.typing import NDArray

from hpcrl.envs.batch import Env
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks import panda
from hpcrl.runtime.errors import UsageError

GoalFunction = Callable[[NDArray[np.float32], NDArray[np.float32]], Any]  # Of achieved and desired [N, size].


@dataclass(frozen=True)
class Goals:
    columns: NDArray[np.intp]  # [frames, size]: where the desired goal is in a flat observation.
    reward: GoalFunction
    terminated: GoalFunction | None  # None if episodes end whatever the goal is.

    def require_batches(self, env_id: str) -> None:
        """Refuse functions that take one goal at a time, which might answer a batch with one number."""
        achieved, desired = np.random.default_rng(0).random((2, 3, self.columns.shape[1]), np.float32)
        try:
            shape = np.shape(self.reward(achieved, desired))
            if self.terminated:
                np.broadcast_to(self.terminated(achieved, desired), 3)
            problem = "" if shape == (3,) else f"3 goals gave rewards of the shape {shape}"
        except Exception as error:  # The user's code may fail in any way.
            problem = f"{type(error).__name__}: {error}"
        if problem:
            raise UsageError(
                f"hindsight needs {env_id} to compute rewards and terminations for batches of goals, with "
                f"empty infos ({problem}). Mend that, or set sac.hindsight=false."
            )


def has_goals(env: Env) -> bool:
    space = env.unwrapped.observation_space
    if not (isinstance(space, Dict) and hasattr(env.unwrapped, "compute_reward")):
        return False
    achieved, desired = space.get("achieved_goal"), space.get("desired_goal")
    return isinstance(achieved, Box) and isinstance(desired, Box) and achieved.shape == (flatdim(desired),)


def goals_of(env: Env, config: RobotConfig) -> Goals | None:
    """Return the goals of a wrapped environment, or None unless it has goals and is seen as state."""
    if not (has_goals(env) and config.observation.is_state):
        if config.sac.hindsight:
            raise UsageError(
                f"sac.hindsight=true needs compute_reward, and vectors achieved_goal and desired_goal in the "
                f"observation, which {config.env.id} lacks. Set sac.hindsight=false."
            )
        return None
    inner: Any = env.unwrapped
    parts: Any = env.observation_space
    names, frames = list(parts.keys()), config.observation.frames
    goal_part = "immeasurable" if panda.is_panda(env) else "desired_goal"  # The goal ends each of its frames.
    start = sum(flatdim(parts[name]) for name in names[: names.index(goal_part)])
    ends = start + flatdim(parts[goal_part]) // frames * np.arange(1, frames + 1)
    columns = ends[:, None] + np.arange(-flatdim(inner.observation_space["desired_goal"]), 0)
    terminated = None
    if panda.is_panda(env):
        terminated = inner.task.is_success
    elif getattr(inner, "compute_terminated", None):
        terminated = _with_empty_infos(inner.compute_terminated)
    return Goals(columns, _with_empty_infos(inner.compute_reward), terminated)


def _with_empty_infos(method: Callable[..., Any]) -> GoalFunction:
    """Give each row an empty `info`, as Stable-Baselines3 does, since the replay buffer keeps none."""
    return lambda achieved, desired: method(achieved, desired, np.full(len(achieved), {}))
