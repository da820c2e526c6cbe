"""What hindsight replay needs of a task with goals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import RewardWrapper, Wrapper
from gymnasium.spaces import Box, Dict, flatdim
from numpy.typing import NDArray

from hpcrl.envs.batch import Env
from hpcrl.envs.parts import is_picture, leaves
from hpcrl.envs.spaces import Spaces
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.wrappers import AchievedGoal
from hpcrl.runtime.errors import UsageError

GOAL_KEYS = "achieved_goal", "desired_goal"

GoalFunction = Callable[[NDArray[np.float32], NDArray[np.float32]], Any]  # Of achieved and desired [N, size].


@dataclass(frozen=True)
class Goals:
    size: int
    columns: NDArray[np.intp] | None  # [frames, size]: where the desired goal is in the vector.
    reward: GoalFunction
    terminated: GoalFunction | None  # None if episodes end whatever the goal is.
    point_columns: NDArray[np.intp] | None = None  # [frames, coordinates]: where a camera's points are.

    @property
    def is_privileged(self) -> bool:
        """Tell whether the policy sees a camera's points, and only the critics the true goals."""
        return self.point_columns is not None

    def require_batches(self, env_id: str) -> None:
        """Refuse a reward that takes one goal at a time, which might answer a batch with one number."""
        achieved, desired = np.random.default_rng(0).random((2, 3, self.size), np.float32)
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
    """Tell whether a task has goals, which its wrappers still show by name."""
    space = env.observation_space
    if not (isinstance(space, Dict) and env.has_wrapper_attr("compute_reward")):
        return False
    achieved, desired = space.get("achieved_goal"), space.get("desired_goal")
    return isinstance(achieved, Box) and isinstance(desired, Box) and achieved.shape == (flatdim(desired),)


def require_unchanged_goals(env: Env, env_id: str) -> None:
    """Refuse hindsight if a wrapper that can change goals or rewards lies above `compute_reward`."""
    wrapper: Any = _under_our_wrappers(env)
    while not hasattr(wrapper, "compute_reward"):
        inner = wrapper.env
        spaces = wrapper.observation_space, inner.observation_space
        has_same_goals = isinstance(spaces[1], Dict) and all(
            spaces[0][k] == spaces[1].get(k) for k in GOAL_KEYS
        )
        if not has_same_goals or isinstance(wrapper, RewardWrapper):
            raise UsageError(
                f"the wrapper {type(wrapper).__name__} changes the goals or rewards of {env_id}, so "
                "hindsight cannot use its compute_reward. Give the wrapper one, or set sac.hindsight=false."
            )
        wrapper = inner


def goals_of(env: Env, config: RobotConfig, spaces: Spaces) -> Goals | None:
    """Return the goals of a wrapped environment. None if it has none, or hides them and has no hindsight."""
    task: Any = _under_our_wrappers(env)
    if not (task and (config.observation.is_state or config.sac.hindsight)):
        if config.sac.hindsight:
            raise UsageError(
                f"sac.hindsight=true needs compute_reward, and vectors achieved_goal and desired_goal in the "
                f"observation, which {config.env.id} lacks. Set sac.hindsight=false."
            )
        return None
    size, frames = flatdim(task.observation_space["desired_goal"]), config.observation.frames
    places = _places_of_parts(spaces)
    goal_part = places.get("immeasurable" if panda.is_panda(env) else "desired_goal")
    columns = None if goal_part is None else goal_part.reshape(frames, -1)[:, -size:]
    point_columns = None
    if config.observation.uses_camera:
        if not panda.has_one_target(config.env.id):
            raise UsageError(
                f"with a camera, hindsight needs one of panda-gym's tasks with one target, unlike "
                f"{config.env.id}. Set sac.hindsight=false."
            )
        # Each point's frames lie side by side.
        points = np.concatenate([places[name] for name in ("feature_points", "keypoints") if name in places])
        point_columns = points.reshape(-1, frames, 2).swapaxes(0, 1).reshape(frames, -1)
    terminated = None
    if panda.is_panda(env):
        terminated = task.unwrapped.task.is_success
    elif task.has_wrapper_attr("compute_terminated") and (
        method := task.get_wrapper_attr("compute_terminated")
    ):
        terminated = _for_each_goal(method)
    reward = _with_empty_infos(task.get_wrapper_attr("compute_reward"))
    return Goals(size, columns, reward, terminated, point_columns)


def _places_of_parts(spaces: Spaces) -> dict[str, NDArray[np.intp]]:
    """Return the columns that each part of a dictionary observation has in its vector."""
    parts: Any = spaces.observation
    sizes = [
        sum(flatdim(leaf) for _, leaf in leaves(part) if spaces.flatten or not is_picture(leaf))
        for part in parts.values()
    ]
    ends = np.cumsum(sizes)
    return dict(zip(parts.keys(), np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def _under_our_wrappers(env: Env) -> Env | None:
    """Return the task as its author's wrappers show it, or None if it has no goals."""
    while isinstance(env, Wrapper) and not isinstance(env, AchievedGoal):
        env = env.env
    return env.env if isinstance(env, AchievedGoal) else None


def _for_each_goal(method: Callable[..., Any]) -> GoalFunction:
    """Return `method` for batches. One that gives a batch a single answer is asked about each goal."""
    for_batch = _with_empty_infos(method)

    def answers(achieved: NDArray[np.float32], desired: NDArray[np.float32]) -> Any:
        answer = for_batch(achieved, desired)
        return (
            answer
            if np.ndim(answer)
            else [method(*goals, {}) for goals in zip(achieved, desired, strict=True)]
        )

    return answers


def _with_empty_infos(method: Callable[..., Any]) -> GoalFunction:
    """Give each row an empty `info`, as Stable-Baselines3 does, since the replay buffer keeps none."""
    return lambda achieved, desired: method(achieved, desired, np.full(len(achieved), {}))
