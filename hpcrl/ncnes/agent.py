"""A trained policy for `hpcrl.load` and `eval`."""

import functools

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import episode_seed, make_env, make_envs, make_policy
from hpcrl.ncnes.networks.architecture import from_record
from hpcrl.rl.model import Model
from hpcrl.rl.policy import Agent
from hpcrl.rl.settings import FEWEST_EPISODES
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


def load(saved: SavedModel, task: str | None) -> Agent:
    saved.require_task(task)
    config = over_saved(NcnesConfig, saved.settings, {})
    architecture, individual = from_record(Model.from_tree(saved.model))
    return Agent(
        make_policy(architecture, [individual]),
        architecture.spaces,
        functools.partial(make_env, config.env),
        masked=config.env.masks,
        make_envs=lambda episodes: make_envs(config, architecture),
        episodes=max(config.test.episodes, FEWEST_EPISODES),
        seeds=lambda count: [episode_seed(config.run.seed, "eval", number) for number in range(count)],
    )
