"""A trained actor-critic, for `hpcrl.load` and the commands."""

import functools

import torch

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import make_env
from hpcrl.actor_critic.model import Model, saved_architecture, spaces_from_tree
from hpcrl.actor_critic.policy import CategoricalPolicy
from hpcrl.rl.policy import Agent
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel

CPU = torch.device("cpu")


def load(saved: SavedModel, task: str | None) -> Agent:
    config = over_saved(ActorCriticConfig, saved.settings, {})
    saved.require_task(task)
    with torch.random.fork_rng(devices=[]):  # Building a network draws from the caller's stream.
        return make_agent(saved, config, load_model(saved, config, CPU))


def make_agent(saved: SavedModel, config: ActorCriticConfig, model: Model) -> Agent:
    return Agent(
        CategoricalPolicy(model.inference),
        model.spaces,
        functools.partial(make_env, config.env),
        unflattened=saved.model.get("unflattened"),
        masked=config.env.masks,
        needs_mask=bool(saved.model.get("masked")),
    )


def load_model(saved: SavedModel, config: ActorCriticConfig, device: torch.device) -> Model:
    spaces = spaces_from_tree(saved.model["spaces"])
    architecture = saved_architecture(saved.model, config.model.name)
    model = Model(architecture, spaces, device)
    model.restore(saved.model, source=str(saved.path), fix="Has the class changed since it was trained?")
    return model
