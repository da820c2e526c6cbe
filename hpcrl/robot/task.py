"""A task as the settings describe it: its wrapped environments, and its goals if it has any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, flatdim
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.robot import panda
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.wrappers import AchievedGoal, Env, FrameStack, UnsolvedStart
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.storage import Tree

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Goals:
    """What hindsight needs of a task. Its functions take achieved and desired goals [N, size]."""

    columns: NDArray[np.intp]  # [frames, size]: where the desired goal is in a flat observation.
    reward: Callable[[Floats, Floats], Any]
    terminated: Callable[[Floats, Floats], Any] | None  # None if episodes end whatever the goal is.

    def require_batches(self, env_id: str) -> None:
        """A function that takes one goal at a time might answer a batch with one number, and no error."""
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


def make_env(config: RobotConfig, encoder: Tree | None, *, threads: int = 1, **options: Any) -> Env:
    """Return one wrapped environment. `options` are laid over `env.options`."""
    env = UnsolvedStart(_bare_env(config, options))
    wrapped: Env = AchievedGoal(env) if _has_goals(env) else env
    observation = config.observation
    if panda.is_panda(env):
        wrapped = panda.Observed(wrapped, config, _encoding(encoder, threads) if encoder else None)
    elif not (observation.is_state and observation.measurable):
        raise UsageError(
            f"only panda-gym's tasks have the parts that observation.* chooses among, and {config.env.id} is "
            "not one. Leave measurable, immeasurable, keypoints and feature_points as they are."
        )
    return FrameStack(wrapped, observation.frames) if observation.frames > 1 else wrapped


def goals_of(env: Env, config: RobotConfig) -> Goals | None:
    """Return None unless the task has goals and is seen as state."""
    if not (_has_goals(env) and config.observation.is_state):
        if config.sac.hindsight:
            raise UsageError(
                f"sac.hindsight=true needs compute_reward, and vectors achieved_goal and desired_goal in the "
                f"observation, which {config.env.id} lacks. Set sac.hindsight=false."
            )
        return None
    inner: Any = env.unwrapped
    parts: Any = env.observation_space
    names, frames = list(parts.keys()), config.observation.frames
    holder = "immeasurable" if panda.is_panda(env) else "desired_goal"  # The goal ends each of its frames.
    start = sum(flatdim(parts[name]) for name in names[: names.index(holder)])
    ends = start + flatdim(parts[holder]) // frames * np.arange(1, frames + 1)
    columns = ends[:, None] + np.arange(-flatdim(inner.observation_space["desired_goal"]), 0)
    terminated = inner.task.is_success if panda.is_panda(env) else _without_info(inner, "compute_terminated")
    reward = _without_info(inner, "compute_reward")
    assert reward
    return Goals(columns, reward, terminated)


def carries_state_over(env: Env) -> bool:
    """pybullet's contacts outlast a reset, so only a new environment repeats an episode with objects."""
    inner: Any = env.unwrapped
    return panda.is_panda(env) and len(inner.task.get_obs()) > 0


def _bare_env(config: RobotConfig, options: dict[str, Any]) -> Env:
    settings = config.env
    limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
    make = panda.make if panda.is_panda_id(settings.id) else construction.make_env
    try:
        env = make(settings.id, **{"disable_env_checker": True, **settings.options, **limit, **options})
    except (TypeError, ValueError, KeyError) as error:
        if not settings.options or isinstance(error, UsageError):
            raise
        reason = str(error).partition(" was raised from")[0]
        raise UsageError(
            f"env.options={show(settings.options)} does not suit {settings.id}: {reason}."
        ) from error
    actions = env.action_space
    if not (isinstance(actions, Box) and np.issubdtype(actions.dtype, np.floating)):
        raise UsageError(
            f"env.id={settings.id} has the actions {actions}, and SAC and PPO here need a Box of floats. For "
            "discrete ones, use hpcrl.actor_critic."
        )
    if config.algorithm.name == "sac" and not actions.is_bounded():
        raise UsageError(
            f"SAC needs bounded actions, and {settings.id} has {actions}. Use algorithm.name=ppo."
        )
    return env


def _has_goals(env: Env) -> bool:
    space = env.unwrapped.observation_space
    if not (isinstance(space, Dict) and hasattr(env.unwrapped, "compute_reward")):
        return False
    achieved, desired = space.get("achieved_goal"), space.get("desired_goal")
    return isinstance(achieved, Box) and isinstance(desired, Box) and achieved.shape == (flatdim(desired),)


def _without_info(env: Env, name: str) -> Callable[[Floats, Floats], Any] | None:
    """The replay keeps no `info`, so each row gets an empty one, as it does in Stable-Baselines3."""
    method = getattr(env, name, None)
    return method and (lambda achieved, desired: method(achieved, desired, np.full(len(achieved), {})))


def _encoding(encoder: Tree, threads: int) -> Callable[[NDArray[np.uint8]], Floats]:
    from hpcrl.robot.autoencoder.encoder import FrozenEncoder  # Late: the other modes need no onnxruntime.

    frozen = FrozenEncoder(encoder, threads)
    return lambda image: frozen(image[None])[0]
