"""A trained actor-critic, for `hpcrl.load`."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import Spaces, make_one_game
from hpcrl.actor_critic.model import Model
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


class Agent:
    def __init__(self, config: ActorCriticConfig, model: Model) -> None:
        self._config, self._model = config, model

    def make_env(self, **options: Any) -> gymnasium.Env[Any, Any]:
        """Return the game with true rewards and no curriculum. `options` are laid over `env.options`."""
        return make_one_game(self._config.env, **options)

    def reset(self) -> None:
        """The agent remembers nothing, so there is nothing to forget."""

    def act(self, observation: Any) -> int:
        shape = self._model.spaces.observation.shape
        if np.shape(observation) != shape:
            raise UsageError(
                f"the observation has the shape {np.shape(observation)}, and the model takes {shape}. "
                "Play in agent.make_env()."
            )
        return int(self._model.greedy_actions(np.array([observation]))[0])


def load(saved: SavedModel, task: str | None) -> Agent:
    config = over_saved(ActorCriticConfig, saved.settings, {})
    saved.require_task(task)
    with torch.random.fork_rng(devices=[]):  # Building a network draws from the caller's stream.
        return Agent(config, saved_model(saved, config, {}, torch.device("cpu")))


def saved_model(
    saved: SavedModel, config: ActorCriticConfig, given: Mapping[str, Any], device: torch.device
) -> Model:
    """The user's own class is imported only if the user names it again."""
    spaces = Spaces.from_tree(saved.model["spaces"])
    model = Model(config.model.name, spaces, device, may_import="model.name" in given)
    model.restore(saved.model, source=str(saved.path), fix="Has the class changed since it was trained?")
    return model
