"""A task's environments, and the seeds of their episodes."""

import functools
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import ReshapeObservation

from hpcrl.envs import construction
from hpcrl.envs.batch import Env, EnvList
from hpcrl.envs.closing import closing, closing_on_error
from hpcrl.envs.masks import MASK_KEY, has_masks
from hpcrl.envs.spaces import Spaces
from hpcrl.envs.wrappers import as_array, unflattened_spaces
from hpcrl.rl.episodes import episode_seeds
from hpcrl.unizero.config.env import EnvSettings
from hpcrl.unizero.tasks.task import Task

ATARI_SIZE = 64
TRAINING_SEEDS = 2**30  # Evaluations take theirs from above.
EVAL_ENVS = 64  # Most episodes that an evaluation searches together.


class ActionRepeat(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes each action several times, or until the episode ends or a mask forbids it."""

    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total, space = 0.0, self.action_space
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            mask = info.get(MASK_KEY)
            is_forbidden = mask is not None and isinstance(space, Discrete) and not mask[action - space.start]
            if terminated or truncated or is_forbidden:
                break
        return observation, total, terminated, truncated, info


def make_env(settings: EnvSettings, name: str, **options: Any) -> Env:
    """Return one environment whose observations are one array. Atari is one frame, in colour."""
    with construction.blame_options(name, settings.options_of(name)):
        env = construction.make_task(name, settings.variant_of(name), **_options(settings, name) | options)
    with closing_on_error(env):
        if construction.is_atari(name) and len(shape := env.observation_space.shape or ()) == 4:
            env = ReshapeObservation(env, shape[1:])
        if (times := settings.action_repeat.get(name, 1)) > 1:
            env = ActionRepeat(env, times)
        return env if isinstance(env.observation_space, Box) else as_array(env)


def env_list(settings: EnvSettings, task: Task, count: int) -> EnvList:
    make_one = functools.partial(make_env, settings, task.id)
    return EnvList(task.id, make_one, count, task.spaces, masked=settings.masks)


def describe_task(settings: EnvSettings, name: str) -> Task:
    """Return a task from one of its environments. It is `masked` if an episode starts with a mask."""
    with closing(make_env(settings, name)) as env:
        masked = settings.masks and not construction.is_atari(name) and has_masks(env)
        spaces = unflattened_spaces(env) or Spaces.of(env)
        return Task.of(name, spaces.observation, spaces.action, masked=masked)


def task_name(settings: EnvSettings, name: str) -> str:
    variant, options = settings.variant_of(name), _options(settings, name)
    return construction.task_name(name, variant, options, masked=settings.masks)


def eval_seeds(run_seed: int, purpose: str, count: int) -> range:
    """Return `episode_seeds` that no training episode begins with."""
    seeds = episode_seeds(run_seed, purpose, count, below=TRAINING_SEEDS // 2)
    return range(TRAINING_SEEDS + seeds.start, TRAINING_SEEDS + seeds.stop)


def _options(settings: EnvSettings, name: str) -> dict[str, Any]:
    if not construction.is_atari(name):
        return settings.options_of(name)
    actions = {} if settings.atari_keywords else {"all_actions": True}
    return {"colour_size": ATARI_SIZE, **actions, **settings.options_of(name)}
