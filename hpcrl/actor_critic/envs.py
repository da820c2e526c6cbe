"""The actor-critic's environments: one array for an observation, and Discrete actions."""

import contextlib
import functools
import math
from typing import Any

from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import FlattenObservation

from hpcrl.actor_critic.config import ActorCriticConfig, EnvSettings
from hpcrl.envs import construction
from hpcrl.envs.batch import Env, EnvList, VectorEnvs
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.masks import has_masks
from hpcrl.envs.parts import has_planes_last
from hpcrl.envs.spaces import Spaces, application_for
from hpcrl.envs.strategy import STRATEGY_ID
from hpcrl.envs.wrappers import FrameStack, as_array, is_array, unflattened_space
from hpcrl.rl.settings import FEWEST_EPISODES
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.storage import Tree

Envs = VectorEnvs | EnvList


def is_strategy(env: EnvSettings) -> bool:
    return construction.find_spec(env.id).id == STRATEGY_ID


def make_envs(env: EnvSettings, count: int, *, threads: int = 1, training: bool = False) -> Envs:
    """Return `count` environments with true rewards. Only those for `training` have the curriculum."""
    options = dict(env.options)
    if env.frames > 1 and (construction.is_atari(env.id) or is_strategy(env)):
        raise UsageError(f"{env.id} already shows all that its agent needs. Leave env.frames out.")
    if construction.is_atari(env.id):
        options.setdefault("threads", threads)
    elif is_strategy(env):
        if "curriculum" in options:
            raise UsageError("env.options would give evaluations the curriculum too. Set env.curriculum.")
        options["curriculum"] = env.curriculum if training else 0
    with construction.blame_options(env.id, env.options):
        if env.frames == 1 and (
            vector := construction.make_vector_env(env.id, count, env.variant, **options)
        ):
            with closing_on_error(vector):
                _require_discrete(env, vector.single_action_space)
                return VectorEnvs(env.id, _with_arrays(vector), masked=env.masks)
        first = make_env(env)
    with closing_on_error(first):
        _require_discrete(env, first.action_space)
    spaces = Spaces.of(first, flatten=False)
    envs = EnvList(env.id, functools.partial(make_env, env), count, spaces, masked=env.masks)
    envs.envs.append(first)
    return envs


def make_eval_envs(config: ActorCriticConfig, episodes: int, threads: int) -> Envs:
    """Return at most a lone actor's environments, so many that the rounds of episodes are about equal."""
    rounds = math.ceil(episodes / config.actor.first_games)
    return make_envs(config.env, math.ceil(episodes / rounds), threads=threads)


def make_env(env: EnvSettings, **options: Any) -> Env:
    """Return one environment without the curriculum. `options` are laid over `env.options`."""
    with closing_on_error(construction.make_task(env.id, env.variant, **(env.options | options))) as task:
        single = as_array(task)
        if env.frames == 1:
            return single
        shape = single.observation_space.shape or ()
        return FrameStack(single, env.frames, 0 if len(shape) == 3 and not has_planes_last(shape) else -1)


def spaces_of(env: EnvSettings) -> Spaces:
    with contextlib.closing(make_envs(env, 1)) as envs:
        assert isinstance(envs.spaces, Spaces)
        return envs.spaces


def describe_observations(env: EnvSettings) -> Tree:
    """Return whether observations come with action masks, and their space before flattening."""
    if construction.is_atari(env.id) or is_strategy(env):
        return {"masked": False, "unflattened": None}
    if construction.find_spec(env.id).entry_point is None:  # It has only a vector form.
        with contextlib.closing(make_envs(env, 1)) as envs:
            finish(envs.reset([0]))
            return {"masked": envs.masks() is not None, "unflattened": None}
    with closing(make_env(env)) as single:
        return {"masked": env.masks and has_masks(single), "unflattened": unflattened_space(single)}


def eval_episodes(config: ActorCriticConfig, *, in_training: bool = False) -> int:
    """Return `eval.episodes`, or its default for the environment."""
    if config.eval.episodes:
        return config.eval.episodes
    if is_strategy(config.env):
        return 500
    if construction.is_atari(config.env.id):
        return 10 if in_training else FEWEST_EPISODES
    return 32 if in_training else 100


def _with_arrays(vector: VectorEnv[Any, Any, Any]) -> VectorEnv[Any, Any, Any]:
    return vector if is_array(vector.single_observation_space) else FlattenObservation(vector)


def _require_discrete(env: EnvSettings, actions: Any) -> None:
    if not isinstance(actions, Discrete):
        raise UsageError(
            f"env.id={env.id} has the actions {actions}, and the actor-critic needs Discrete ones. "
            f"{application_for(actions)}"
        )
