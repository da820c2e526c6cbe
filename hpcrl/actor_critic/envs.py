"""The actor-critic's environments: one array for an observation, and Discrete actions."""

import math
from typing import Any

import gymnasium
from gymnasium.spaces import Box, Discrete

from hpcrl.actor_critic.config import ActorCriticConfig, EnvSettings
from hpcrl.envs import construction
from hpcrl.envs.batch import VectorEnvs
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.strategy import STRATEGY_ID
from hpcrl.runtime.errors import UsageError


def is_strategy(env: EnvSettings) -> bool:
    return construction.find_spec(env.id).id == STRATEGY_ID


def make_envs(env: EnvSettings, count: int, *, threads: int = 1, training: bool = False) -> VectorEnvs:
    """Return `count` environments with true rewards. Only those for `training` have the curriculum."""
    options = dict(env.options)
    if construction.is_atari(env.id):
        options.setdefault("threads", threads)
    elif is_strategy(env):
        if "curriculum" in options:
            raise UsageError("env.options would give evaluations the curriculum too. Set env.curriculum.")
        options["curriculum"] = env.curriculum if training else 0
    with construction.blame_options(env.id, env.options):
        vector = construction.make_vector_env(env.id, count, **options)
    if not isinstance(vector.single_action_space, Discrete):
        raise UsageError(
            f"env.id={env.id} has the actions {vector.single_action_space}, and the actor-critic needs "
            "Discrete ones. For continuous actions, use hpcrl.robot."
        )
    if _needs_flattening(env, vector.single_observation_space):
        vector = gymnasium.wrappers.vector.FlattenObservation(vector)
    return VectorEnvs(env.id, vector)


def make_eval_envs(config: ActorCriticConfig, episodes: int, threads: int) -> VectorEnvs:
    """Return at most a lone actor's environments, so many that the rounds of episodes are about equal."""
    rounds = math.ceil(episodes / config.actor.first_games)
    return make_envs(config.env, math.ceil(episodes / rounds), threads=threads)


def make_env(env: EnvSettings, **options: Any) -> gymnasium.Env[Any, Any]:
    """Return one environment without the curriculum. `options` are laid over `env.options`."""
    single = construction.make_env(env.id, **(env.options | options))
    if _needs_flattening(env, single.observation_space):
        return gymnasium.wrappers.FlattenObservation(single)
    return single


def spaces_of(env: EnvSettings) -> Spaces:
    envs = make_envs(env, 1)
    envs.close()
    return envs.spaces


def eval_episodes(config: ActorCriticConfig) -> int:
    """Return `eval.episodes`, or its default for the environment."""
    if config.eval.episodes:
        return config.eval.episodes
    if is_strategy(config.env):
        return 500
    return 10 if construction.is_atari(config.env.id) else 100


def _needs_flattening(env: EnvSettings, space: gymnasium.Space[Any]) -> bool:
    if not space.is_np_flattenable:
        raise UsageError(
            f"env.id={env.id} observes {space}, which has no fixed size. Wrap it so that it has."
        )
    return not isinstance(space, Box) or not space.shape
