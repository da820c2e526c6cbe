"""A trained policy for `hpcrl.load`."""

import functools

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import make_env, make_policy
from hpcrl.ncnes.model import unpack_model
from hpcrl.rl.policy import Agent
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


def load(saved: SavedModel, task: str | None) -> Agent:
    saved.require_task(task)
    return make_agent(saved, over_saved(NcnesConfig, saved.settings, {}))


def make_agent(saved: SavedModel, config: NcnesConfig) -> Agent:
    architecture, individual = unpack_model(saved.model)
    policy = make_policy(architecture, [individual])
    make, needs_mask = functools.partial(make_env, config.env), bool(saved.model.get("masked"))
    return Agent(policy, architecture.spaces, make, masked=config.env.masks, needs_mask=needs_mask)
