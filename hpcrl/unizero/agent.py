"""A trained UniZero on one of its tasks, for `hpcrl.load` and `eval`."""

import functools

import torch

from hpcrl.nn.optim import torch_device
from hpcrl.rl.model import Model
from hpcrl.rl.policy import Agent
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel
from hpcrl.unizero.config import UniZeroConfig
from hpcrl.unizero.networks.model import TaskModel, WorldModel, model_of_record
from hpcrl.unizero.search.planner import Planner
from hpcrl.unizero.tasks.envs import EVAL_ENVS, env_list, eval_seeds, make_env


def load(saved: SavedModel, task: str | None) -> Agent:
    config = over_saved(UniZeroConfig, saved.settings, {})
    return make_agent(view_of(load_model(saved, config), task), config)


def make_agent(model: TaskModel, config: UniZeroConfig) -> Agent:
    """Return an agent that remembers its episode, and takes it that its own actions were played."""
    task = model.task
    return Agent(
        Planner(model, config),
        task.spaces,
        functools.partial(make_env, config.env, task.id),
        masked=config.env.masks,
        make_envs=lambda episodes: env_list(config.env, task, min(episodes, EVAL_ENVS)),
        seeds=functools.partial(eval_seeds, config.run.seed, "eval"),
    )


def load_model(saved: SavedModel, config: UniZeroConfig) -> WorldModel:
    device = torch_device(saved.device, saved.threads) if saved.threads else torch.device(saved.device)
    return model_of_record(Model.from_tree(saved.model), config.model, device)


def view_of(model: WorldModel, task: str | None) -> TaskModel:
    """Return the view of a task; by default, of the first."""
    names = [known.id for known in model.tasks]
    if task is not None and task not in names:
        raise UsageError(f"the model has no task {task}. Choose one of {', '.join(names)}.")
    return model.views[0 if task is None else names.index(task)]
