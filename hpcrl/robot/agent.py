"""A trained policy, for `hpcrl.load`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.spaces import Dict, flatdim
from numpy.typing import NDArray

from hpcrl.envs.spaces import Spaces
from hpcrl.rl.policy import Agent
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import Model
from hpcrl.robot.policy import GaussianPolicy
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.construction import make_env
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


class PandaSpaces(Spaces):
    """Also encodes the observations of an unwrapped panda-gym task, which hold the full state."""

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        assert isinstance(self.observation, Dict)
        if isinstance(observations[0], Mapping) and "observation" in observations[0]:
            measurable = flatdim(self.observation["measurable"])
            observations = [panda.split_state(one, measurable) for one in observations]
        return super().encode(observations)


def make_agent(config: RobotConfig, model: Model, *, threads: int = 1) -> Agent:
    spaces = model.spaces
    is_panda = isinstance(spaces.observation, Dict) and "measurable" in spaces.observation.spaces
    if is_panda and config.observation.frames == 1:
        spaces = PandaSpaces(spaces.observation, spaces.action)
    make = functools.partial(make_env, config, model.encoder, threads=threads)
    return Agent(GaussianPolicy(model.weights), spaces, make)


def load(saved: SavedModel, task: str | None) -> Agent:
    saved.require_task(task)
    return make_agent(over_saved(RobotConfig, saved.settings, {}), Model.from_tree(saved.model))
