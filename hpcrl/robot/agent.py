"""A trained policy, for `hpcrl.load`."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Dict, flatdim

from hpcrl.robot import panda, task
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import Model, Player
from hpcrl.robot.wrappers import Env
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


class Agent:
    def __init__(self, config: RobotConfig, model: Model) -> None:
        self._config, self._model, self._player = config, model, Player(model)

    def make_env(self, **options: Any) -> Env:
        """Return the task, wrapped as in training. `options` are laid over `env.options`."""
        return task.make_env(self._config, self._model.encoder, **options)

    def reset(self) -> None:
        """Frames are stacked in the environment, so there is nothing to forget."""

    def act(self, observation: Any) -> Any:
        try:
            return self._player(self._in_parts(observation))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(
                f"the model observes {self._model.observation_space}. Play in agent.make_env()."
            ) from error

    def _in_parts(self, observation: Any) -> Any:
        """The full state can be parted from an observation of panda-gym's own."""
        space = self._model.observation_space
        is_plain = isinstance(observation, Mapping) and "observation" in observation
        if (
            is_plain
            and isinstance(space, Dict)
            and "measurable" in space.spaces
            and self._config.observation.frames == 1
        ):
            return panda.split(observation, flatdim(space["measurable"]))
        return observation


def load(saved: SavedModel, task: str | None) -> Agent:
    saved.require_task(task)
    return Agent(over_saved(RobotConfig, saved.settings, {}), Model.from_tree(saved.model))
