"""The `export` command."""

from collections.abc import Mapping
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.multi_agent.export import write_models
from hpcrl.actor_critic.multi_agent.policies import has_several_agents
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.export import write_model
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "actor_critic")
    config, model = over_saved(ActorCriticConfig, saved.settings, given), Model.from_tree(saved.model)
    if has_several_agents(model):
        write_models(model, out, masked=config.env.masks)
        return
    masked = config.env.masks and model.spaces.masked
    write_model(model, out, masked=masked, has_advantages=config.learning.method == "pqn")
