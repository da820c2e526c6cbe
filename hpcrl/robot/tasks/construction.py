"""Making an environment, with the wrappers that the settings ask for."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hpcrl.envs import construction
from hpcrl.envs.batch import Env
from hpcrl.envs.wrappers import FrameStack
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.goals import has_goals
from hpcrl.robot.tasks.wrappers import AchievedGoal, UnsolvedStart
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.storage import Tree


def make_env(config: RobotConfig, encoder: Tree | None, *, threads: int = 1, **options: Any) -> Env:
    """Return one wrapped environment. `options` are laid over `env.options`."""
    env: Env = UnsolvedStart(_bare_env(config, options))
    if has_goals(env):
        env = AchievedGoal(env)
    observation = config.observation
    if panda.is_panda(env):
        env = panda.PandaObservation(env, config, _image_encoder(encoder, threads) if encoder else None)
    elif not (observation.is_state and observation.measurable):
        raise UsageError(
            f"only panda-gym's tasks have the parts that observation.* chooses among, and {config.env.id} is "
            "not one. Leave measurable, immeasurable, keypoints and feature_points as they are."
        )
    return FrameStack(env, observation.frames) if observation.frames > 1 else env


def _bare_env(config: RobotConfig, options: dict[str, Any]) -> Env:
    """Return the environment without our wrappers, if the algorithm can take its actions."""
    settings = config.env
    limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
    make = panda.make if panda.is_panda_id(settings.id) else construction.make_task
    with construction.blame_options(settings.id, settings.options):
        env = make(settings.id, **{"disable_env_checker": True, **settings.options, **limit, **options})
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


def _image_encoder(encoder: Tree, threads: int) -> panda.ImageEncoder:
    from hpcrl.robot.autoencoder.encoder import FrozenEncoder  # Only feature points need onnxruntime.

    frozen = FrozenEncoder(encoder, threads)
    return lambda image: frozen(image[None])[0]
