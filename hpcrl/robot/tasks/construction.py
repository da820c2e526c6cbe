"""Making an environment, with the wrappers that the settings ask for."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hpcrl.envs import construction
from hpcrl.envs.batch import Env
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.spaces import application_for
from hpcrl.envs.wrappers import FrameStack
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.goals import has_goals
from hpcrl.robot.tasks.wrappers import AchievedGoal, UnsolvedStart
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.storage import Tree


def make_env(config: RobotConfig, encoder: Tree | None, *, threads: int = 1, **options: Any) -> Env:
    """Return one wrapped environment. `options` are laid over `env.options`."""
    with closing_on_error(_bare_env(config, options)) as env:
        _require_actions(config, env.action_space)
        return _wrapped(UnsolvedStart(env), config, encoder, threads)


def _wrapped(env: Env, config: RobotConfig, encoder: Tree | None, threads: int) -> Env:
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
    settings = config.env
    limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
    options = {"disable_env_checker": True, **settings.options, **limit, **options}
    with construction.blame_options(settings.id, settings.options):
        if not panda.is_panda_id(settings.id):
            return construction.make_task(settings.id, settings.variant, **options)
        if settings.drop:
            raise UsageError("observation.* chooses what a Panda task shows. Leave env.drop out.")
        return panda.make(settings.id, **options)


def _require_actions(config: RobotConfig, actions: Any) -> None:
    name = config.env.id
    if not (isinstance(actions, Box) and np.issubdtype(actions.dtype, np.floating)):
        raise UsageError(
            f"env.id={name} has the actions {actions}, and SAC and PPO here need a Box of floats. "
            f"{application_for(actions)}"
        )
    if config.algorithm.name == "sac" and not actions.is_bounded():
        raise UsageError(f"SAC needs bounded actions, and {name} has {actions}. Use algorithm.name=ppo.")


def _image_encoder(encoder: Tree, threads: int) -> panda.ImageEncoder:
    from hpcrl.robot.autoencoder.encoder import FrozenEncoder  # Only feature points need onnxruntime.

    frozen = FrozenEncoder(encoder, threads)
    return lambda image: frozen(image[None])[0]
