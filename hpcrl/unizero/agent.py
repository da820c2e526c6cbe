"""A trained UniZero on one of its tasks, for `hpcrl.load`."""

import functools
from dataclasses import replace

import numpy as np
import torch

from hpcrl.nn.optim import load_weights
from hpcrl.rl.policy import Agent
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.network.model import TaskModel, WorldModel, new_model
from hpcrl.unizero.planner import Planner
from hpcrl.unizero.tasks import Task, make_env


def load(saved: SavedModel, task: str | None) -> Agent:
    config = over_saved(UniZeroConfig, saved.settings, {})
    return make_agent(view_of(saved_model(saved, config, torch.device("cpu")), task), config)


def make_agent(model: TaskModel, config: UniZeroConfig) -> Agent:
    """Return an agent that remembers its episode, and takes it that its own actions were played."""
    task, make = model.task, functools.partial(make_env, config.env, model.task.id)
    planner, masked = Planner(model, config), config.env.masks
    return Agent(planner, task, make, unflattened=task.unflattened, masked=masked, needs_mask=task.masked)


def saved_model(saved: SavedModel, config: UniZeroConfig, device: torch.device) -> WorldModel:
    tasks = [Task.from_tree(tree) for tree in saved.model["tasks"]]
    for number in np.flatnonzero(saved.model.get("gave_masks", ())).tolist():
        tasks[number] = replace(tasks[number], masked=True)
    model = new_model(config.model, tasks, 0, device)
    load_weights(model, saved.model["weights"])
    return model.requires_grad_(False)


def view_of(model: WorldModel, task: str | None) -> TaskModel:
    """Return the view of a task; by default, of the first."""
    names = [known.id for known in model.tasks]
    if task is not None and task not in names:
        raise UsageError(f"the model has no task {task}. Choose one of {', '.join(names)}.")
    return model.views[0 if task is None else names.index(task)]
