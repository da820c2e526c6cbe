"""A trained UniZero on one of its tasks, for `hpcrl.load`."""

from typing import Any

import numpy as np
import torch

from hpcrl.nn.optim import load_weights
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.model import TaskModel, WorldModel, new_model
from hpcrl.unizero.planner import History, Planner
from hpcrl.unizero.tasks import Env, Floats, Task, make_env


class Agent:
    """It remembers the episode's last observations, and takes it that its own actions were played."""

    def __init__(self, model: TaskModel, config: UniZeroConfig) -> None:
        self._config, self._task, self._planner = config, model.task, Planner(model, config)
        self.reset()

    def make_env(self, **options: Any) -> Env:
        """Return the task with true rewards. `options` are laid over its `env.options`."""
        return make_env(self._config.env, self._task.id, **options)

    def reset(self) -> None:
        self._history = History.empty(self._task, 1, self._config.model.context)
        self._last: Floats | float = 0.0

    def act(self, observation: Any) -> Any:
        task = self._task
        if np.shape(observation) != task.shown_shape:
            raise UsageError(
                f"the observation has the shape {np.shape(observation)}, and {task.id} has "
                f"{task.shown_shape}. Play in agent.make_env(), and give hpcrl.load the task."
            )
        self._history.push(task.observations([observation]), self._last, False)
        self._last = actions = self._planner.greedy_actions(self._history)
        return task.env_actions(actions)[0]


def load(saved: SavedModel, task: str | None) -> Agent:
    config = over_saved(UniZeroConfig, saved.settings, {})
    return Agent(view_of(saved_model(saved, config, torch.device("cpu")), task), config)


def saved_model(saved: SavedModel, config: UniZeroConfig, device: torch.device) -> WorldModel:
    model = new_model(config.model, [Task.from_tree(tree) for tree in saved.model["tasks"]], 0, device)
    load_weights(model, saved.model["weights"])
    return model.requires_grad_(False)


def view_of(model: WorldModel, task: str | None) -> TaskModel:
    """Return the view of a task; by default, of the first."""
    names = [known.id for known in model.tasks]
    if task is not None and task not in names:
        raise UsageError(f"the model has no task {task}. Choose one of {', '.join(names)}.")
    return model.views[0 if task is None else names.index(task)]
